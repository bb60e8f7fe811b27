//! The events and exceptions views.

use std::io::{self, BufWriter, Write};
use std::ops::ControlFlow;

use serde::Serialize;

use super::args::{Args, View};
use super::document::{Envelope, Shown, write_json};
use super::missing;
use super::text::{Page, clipped, count, counted, number, percent, say_lines};
use crate::analysis::views::events::{EventCounts, is_wanted};
use crate::analysis::views::exceptions::{Exceptions, Group};
use crate::analysis::{ListedEvent, Options};
use crate::cli::{say, trace_file};
use crate::model::{Guid, printable};
use crate::nettrace::payload::{Value, guid_text};

const MESSAGE_WIDTH: usize = 100;

impl Shown for EventCounts<'_> {
    fn missing(&self) -> Option<&'static str> {
        (self.count == 0).then_some(missing::EVENTS)
    }

    fn write(&self, page: &mut Page<'_>) {
        page.line(format!("{} in {}", counted(self.count, "event"), page.length()));
        let rows = self
            .events
            .iter()
            .map(|row| [count(row.count), number(row.per_second), format!("{}/{}", row.provider, row.name)]);
        page.table(["count", "a second", "event"], 2, rows);
    }
}

impl Shown for Exceptions<'_> {
    fn missing(&self) -> Option<&'static str> {
        (self.count == 0).then_some(missing::EXCEPTIONS)
    }

    fn write(&self, page: &mut Page<'_>) {
        page.line(format!(
            "{} in {}, {} a second",
            counted(self.count, "exception"),
            page.length(),
            number(self.per_second)
        ));
        let row = |group: &Group<'_>, text: String| {
            [percent(group.percent), count(group.count), group.type_name.to_owned(), text]
        };
        let method = |group: &Group<'_>| match (group.method.unwrap_or_default(), group.own_method) {
            (method, Some(own)) if own != method => format!("{method}, under {own}"),
            (method, _) => method.to_owned(),
        };
        let message = |group: &Group<'_>| {
            clipped(&group.message.unwrap_or_default().replace(['\r', '\n'], " "), MESSAGE_WIDTH).into_owned()
        };
        page.table(
            ["share", "count", "type"],
            2,
            self.types.iter().map(|it| [percent(it.percent), count(it.count), it.type_name.into()]),
        );
        page.table(["share", "count", "type", "thrown in"], 2, self.methods.iter().map(|it| row(it, method(it))));
        page.table(["share", "count", "type", "message"], 2, self.messages.iter().map(|it| row(it, message(it))));
    }
}

/// One event of `--list`.
#[derive(Serialize)]
struct Listed<'a> {
    seconds: f64,
    pid: u32,
    tid: u32,
    provider: &'a str,
    name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    activity_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    related_activity_id: Option<String>,
    fields: Value<'a>,
    /// In hexadecimal, when the trace does not describe it.
    #[serde(skip_serializing_if = "Option::is_none")]
    payload: Option<String>,
}

impl<'a> Listed<'a> {
    fn new(ListedEvent { event, event_type, tid, time, .. }: &ListedEvent<'a>) -> Listed<'a> {
        let id = |guid: &Guid| (*guid != Guid::default()).then(|| guid_text(guid));
        let fields = event_type.fields(event.payload);
        Listed {
            seconds: *time as f64 / 1e9,
            pid: event.pid,
            tid: *tid,
            provider: event_type.provider(),
            name: &event_type.name,
            activity_id: id(&event.activity.id),
            related_activity_id: id(&event.activity.related_id),
            payload: fields.is_none().then(|| event.payload.iter().map(|byte| format!("{byte:02x}")).collect()),
            fields: fields.unwrap_or(Value::Struct(Vec::new())),
        }
    }

    fn line(&self) -> String {
        let fields = self.payload.as_ref().map_or_else(|| self.fields.to_string(), |hex| format!("{{payload={hex}}}"));
        let Listed { seconds, pid, tid, provider, name, .. } = self;
        let activity = self.activity_id.as_ref().map(|id| format!("  activity {id}")).unwrap_or_default();
        format!("{seconds:11.6}  {pid}/{tid}  {provider}/{name}  {}{activity}", &fields[1..fields.len() - 1])
    }
}

/// Prints events as they are read, so that memory does not grow with them.
pub fn list(args: &Args, options: &Options) -> anyhow::Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    let most = args.top_or(usize::MAX);
    let mut listed = 0;
    let mut outcome = Ok(());
    let mut wanted_types = Vec::new();
    let mut print = |event: &ListedEvent<'_>| {
        let (index, event_type) = (event.type_index, event.event_type);
        wanted_types.resize(wanted_types.len().max(index + 1), None);
        if listed < most
            && *wanted_types[index]
                .get_or_insert_with(|| is_wanted(&args.events, event_type.provider(), &event_type.name))
        {
            outcome = if args.json {
                let opening = if listed == 0 { "{\"events\":[\n" } else { ",\n" };
                out.write_all(opening.as_bytes()).and_then(|()| write_json(&Listed::new(event), &mut out))
            } else {
                writeln!(out, "{}", printable(Listed::new(event).line().trim_end()))
            };
            listed += 1;
        }
        if outcome.is_err() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    let loaded = trace_file::read_all(args.paths(), &args.selection, options, false, Some(&mut print));
    if outcome.is_err() {
        return trace_file::quietly(outcome);
    }
    let loaded = loaded?;
    let envelope = Envelope::new(View::Events, &loaded);
    let mut closing = Vec::new();
    if args.json {
        write_json(&envelope, &mut closing)?;
        // The envelope's fields join the object that the events opened.
        closing.splice(..1, if listed == 0 { "{\"events\":[]," } else { "\n]," }.bytes());
        closing.push(b'\n');
    }
    trace_file::quietly(out.write_all(&closing).and_then(|()| out.flush()))?;
    for warning in envelope.warnings.iter().filter(|_| !args.json) {
        say(&format!("warning: {warning}"));
    }
    if listed == 0 {
        say_lines(missing::EVENTS);
    }
    Ok(())
}
