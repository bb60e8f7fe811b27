//! What a runtime's one session for Meters says about itself.
//!
//! Every tool that listens gets every event, also the refusals of other tools.

use super::provider::METRICS_PROVIDER;
use crate::model::{Cause, EventSchema};
use crate::nettrace::payload;

/// The session id that lets several tools read the Meters.
pub(super) const SHARED_SESSION: &str = "SHARED";

/// News of the session that concerns us.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum MeterNews {
    /// An instrument of this Meter will be reported.
    Announced(String),
    /// An interval's values follow.
    IntervalEnded,
    /// Another tool's session can be joined, but not with our settings.
    OtherSettings,
    /// Another tool has the session to itself.
    Taken,
    ValuesMissing(Cause),
}

impl MeterNews {
    /// `client_id` is the one that our request gave.
    pub fn parse(schema: &EventSchema, payload: &[u8], client_id: &str) -> Option<MeterNews> {
        if schema.provider != METRICS_PROVIDER {
            return None;
        }
        let text = |name| Some(payload::decode(&schema.fields, payload)?.field(name)?.as_text()?.to_owned());
        Some(match schema.name.as_str() {
            "BeginInstrumentReporting" => MeterNews::Announced(text("meterName")?),
            "CollectionStart" => MeterNews::IntervalEnded,
            "MultipleSessionsConfiguredIncorrectlyError" if text("clientId")? == client_id => MeterNews::OtherSettings,
            "MultipleSessionsNotSupportedError" if text("runningSessionId")? != SHARED_SESSION => MeterNews::Taken,
            "TimeSeriesLimitReached" => MeterNews::ValuesMissing(Cause::TooManySeries),
            "HistogramLimitReached" => MeterNews::ValuesMissing(Cause::TooManyHistograms),
            "ObservableInstrumentCallbackError" => MeterNews::ValuesMissing(Cause::InstrumentThrew),
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dotnet::testing::texts;
    use crate::model::{Field, FieldKind};

    fn news(event: &str, field: &str, value: &str) -> Option<MeterNews> {
        let fields = vec![Field::new(field, FieldKind::Utf16String)];
        let schema =
            EventSchema { provider: METRICS_PROVIDER.into(), name: event.into(), fields, ..Default::default() };
        MeterNews::parse(&schema, &texts(&[value]), "ours")
    }

    #[test]
    fn the_refusal_of_another_tool_is_no_news() {
        let misconfigured = "MultipleSessionsConfiguredIncorrectlyError";
        assert_eq!(news(misconfigured, "clientId", "theirs"), None);
        assert_eq!(news(misconfigured, "clientId", "ours"), Some(MeterNews::OtherSettings));
        let unsupported = "MultipleSessionsNotSupportedError";
        assert_eq!(news(unsupported, "runningSessionId", SHARED_SESSION), None);
        assert_eq!(news(unsupported, "runningSessionId", "7f3a"), Some(MeterNews::Taken));
    }
}
