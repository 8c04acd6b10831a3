fn main() -> std::process::ExitCode {
    sim_one::cli::main()
}
