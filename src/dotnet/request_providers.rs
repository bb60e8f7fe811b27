//! The providers that tell of ASP.NET Core's requests. `request_events` decodes what they send.
//!
//! Every request has its start and its end recorded. Following one across its awaits takes ten or more events,
//! so those providers get sessions of their own, which can be switched off. A session takes stacks for all or for none.

use super::provider::{DIAGNOSTIC_SOURCE_PROVIDER, EVENT_SPECS_ARGUMENT, Level, Provider, TASKS_PROVIDER};
use super::request_events::{DNS_PROVIDER, FRAMEWORK_PROVIDER, HTTP_PROVIDER, STEP_IDS};

/// Each listener, with the start of its events' names.
const REQUESTS: &str = "Microsoft.AspNetCore/Microsoft.AspNetCore.Hosting.HttpRequestIn";
pub(super) const SQL_CLIENTS: [&str; 2] =
    ["SqlClientDiagnosticListener/System.Data.SqlClient", "SqlClientDiagnosticListener/Microsoft.Data.SqlClient"];
pub(super) const ENTITY_FRAMEWORK_COMMANDS: &str =
    "Microsoft.EntityFrameworkCore/Microsoft.EntityFrameworkCore.Database.Command";

/// The start and end of each request and database command.
///
/// Only the listed properties leave the process: no query string, header or command text.
pub fn starts_and_ends() -> Provider {
    const EVENTS_KEYWORD: u64 = 0x2;
    let request = "Id=*Activity.Id;Verb=Request.Method;Path=Request.Path.Value";
    let outcome = "Values=Request.RouteValues.*Enumerate;Status=Response.StatusCode;Ticks=*Activity.Duration.Ticks";
    let database = "Command.Connection.Database";
    let mut lines = vec![
        // No event has this name. ASP.NET asks for it before it gives a request an Activity.
        format!("{REQUESTS}:-"),
        format!("{REQUESTS}.Start:-{request}"),
        format!("{REQUESTS}.Stop:-{request};{outcome}"),
        format!("{ENTITY_FRAMEWORK_COMMANDS}.CommandExecuting:-{database}"),
    ];
    for end in ["CommandExecuted", "CommandError", "CommandCanceled"] {
        lines.push(format!("{ENTITY_FRAMEWORK_COMMANDS}.{end}:-"));
    }
    for client in SQL_CLIENTS {
        lines.push(format!("{client}.WriteCommandBefore:-{database}"));
        lines.push(format!("{client}.WriteCommandAfter:-"));
        lines.push(format!("{client}.WriteCommandError:-"));
    }
    Provider::new(DIAGNOSTIC_SOURCE_PROVIDER, EVENTS_KEYWORD, Level::INFORMATIONAL)
        .with_argument(EVENT_SPECS_ARGUMENT, lines.join("\r\n"))
}

/// The start and end of each task. The stack at its start says which method awaits.
pub fn tasks() -> Vec<Provider> {
    const OPERATIONS: u64 = 0x8;
    vec![Provider::new(TASKS_PROVIDER, OPERATIONS, Level::INFORMATIONAL).with_only_events(&STEP_IDS)]
}

/// The threads that run each task, the thread pool's queue, and outgoing calls. None needs a stack.
pub fn steps() -> Vec<Provider> {
    const WORK_OF_OPERATIONS: u64 = 0x20;
    const THREAD_POOL: u64 = 0x2;
    let providers = [
        Provider::new(TASKS_PROVIDER, WORK_OF_OPERATIONS, Level::INFORMATIONAL),
        Provider::new(FRAMEWORK_PROVIDER, THREAD_POOL, Level::VERBOSE),
        Provider::new(HTTP_PROVIDER, 0, Level::INFORMATIONAL),
        Provider::new(DNS_PROVIDER, 0, Level::INFORMATIONAL),
    ];
    providers.map(|provider| provider.with_only_events(&STEP_IDS)).into()
}
