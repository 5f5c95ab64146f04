//! `ottla-migrator`. Its futures are awaited in the library, or they and all that they use would be compiled again here.

/// A large copy spends a quarter of its time in the system's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    ottla_migrator::program::main()
}
