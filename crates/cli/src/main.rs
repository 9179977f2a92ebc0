fn main() -> std::process::ExitCode {
    tfport_cli::main(std::env::args_os()).into()
}
