//! The files in `dbus/` and `systemd/` that repeat what the code says.

use sim_one::bus::Service;

use crate::instance::*;

/// sim-one's interfaces in an object's introspection, each with its XML.
pub fn ours(xml: &str) -> Vec<(&str, String)> {
    let interfaces = xml.split("  <interface name=\"").filter(|part| part.starts_with("org.simone."));
    let whole =
        |part: &str| format!("  <interface name=\"{}</interface>\n", part.split_once("</interface>").unwrap().0);
    interfaces.map(|part| (part.split('"').next().unwrap(), whole(part))).collect()
}

#[tokio::test]
async fn the_interface_files_are_what_the_services_serve() {
    let (sim, _model) = start().await;
    let bus = sim_one::bus::connect(&sim_one::instance::Instance::Rootless(sim.root.clone())).await.unwrap();
    for service in Service::ALL {
        let introspectable = Some("org.freedesktop.DBus.Introspectable");
        let reply = bus.call_method(Some(service.bus_name()), service.path(), introspectable, "Introspect", &()).await;
        let xml: String = reply.unwrap().body().deserialize().unwrap();
        assert_eq!(ours(&xml).len(), 2);
        for (name, interface) in ours(&xml) {
            let (file, served) =
                (format!("{}/dbus/{name}.xml", env!("CARGO_MANIFEST_DIR")), format!("<node>\n{interface}</node>\n"));
            if std::env::var_os("REWRITE").is_some() {
                std::fs::write(&file, &served).unwrap();
            }
            assert_eq!(std::fs::read_to_string(file).unwrap(), served, "run `REWRITE=1 tests/run interface_files`");
        }
    }
}

#[test]
fn the_catalog_explains_each_kind_of_event() {
    let id = regex::Regex::new("[0-9a-f]{32}").unwrap();
    let ids = |file| id.find_iter(file).map(|found| found.as_str()).collect::<Vec<_>>();
    assert_eq!(ids(include_str!("../../src/log.rs")), ids(include_str!("../../systemd/sim-one.catalog")));
}
