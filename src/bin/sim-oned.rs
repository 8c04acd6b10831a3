use std::process::ExitCode;

use sim_one::{bus::Service, daemon, egress, gateway, orchestrator};

fn main() -> ExitCode {
    match std::env::args().nth(1).as_deref() {
        Some("gateway") => daemon::run(Service::Gateway, gateway::run),
        Some("orchestrator") => daemon::run(Service::Orchestrator, orchestrator::run),
        Some("egress") => daemon::run(Service::Egress, egress::run),
        Some("bus") => daemon::run_private_bus(),
        _ => {
            eprintln!("usage: sim-oned gateway|orchestrator|egress\nTo run them all, use `sim-one up`.");
            ExitCode::from(2)
        }
    }
}
