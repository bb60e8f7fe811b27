//! Thrown exceptions by type, by message and by throwing method.

use serde::Serialize;

use super::{percent, ranked, ratio, sum};
use crate::analysis::Trace;

/// The exceptions view.
#[derive(Serialize)]
pub struct Exceptions<'a> {
    pub count: u64,
    pub per_second: f64,
    pub types: Vec<Group<'a>>,
    pub messages: Vec<Group<'a>>,
    pub methods: Vec<Group<'a>>,
}

/// Exceptions of one type, and of one message or method if those are given.
#[derive(Serialize, Default)]
pub struct Group<'a> {
    #[serde(rename = "type")]
    pub type_name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<&'a str>,
    /// The method with the `throw`, or with the `await` that threw it again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<&'a str>,
    /// The application's method that is nearest to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub own_method: Option<&'a str>,
    pub count: u64,
    pub percent: f64,
}

pub fn exceptions(trace: &Trace, top: usize) -> Exceptions<'_> {
    let (rows, all) = (&trace.exceptions, sum(&trace.exceptions).count);
    let group = |type_name, count| Group {
        type_name: trace.text(type_name),
        count,
        percent: percent(count, all),
        ..Group::default()
    };
    let name = |frame| trace.frame(frame).name.as_str();

    let types =
        ranked(rows, |row| row.detail.type_name).into_iter().map(|(type_name, total)| group(type_name, total.count));
    let messages = ranked(rows, |row| (row.detail.type_name, row.detail.message)).into_iter();
    let messages = messages.map(|((type_name, message), total)| Group {
        message: Some(trace.text(message)),
        ..group(type_name, total.count)
    });
    let methods = ranked(rows, |row| (row.detail.type_name, trace.leaf(row.site.stack), row.site.own)).into_iter();
    let methods = methods.map(|((type_name, thrower, own), total)| Group {
        method: Some(thrower.map_or("(no stack)", name)),
        own_method: own.map(name),
        ..group(type_name, total.count)
    });
    Exceptions {
        count: all,
        per_second: ratio(all as f64, trace.seconds()),
        types: types.take(top).collect(),
        messages: messages.take(top).collect(),
        methods: methods.take(top).collect(),
    }
}
