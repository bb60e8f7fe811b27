fn main() -> std::process::ExitCode {
    ucollect::run()
}
