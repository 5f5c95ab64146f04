//! `ottla-broker`. Its futures are awaited in the library, or they and all that they use would be compiled again here.

fn main() -> std::process::ExitCode {
    ottla_broker::program::main()
}
