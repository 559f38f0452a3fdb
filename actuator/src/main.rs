//! `reseat-actuator`: runs in place of kubernetes-sigs/descheduler.

fn main() -> std::process::ExitCode {
    reseat_actuator::main()
}
