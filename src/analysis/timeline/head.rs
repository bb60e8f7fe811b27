//! What the first bytes of a trace say: when and where it was recorded, and which file comes before it.

use std::io::Read;

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use crate::nettrace::cursor::Cursor;
use crate::nettrace::reader::{Block, Event, Header, ReadError, Reader};
use crate::nettrace::vocabulary::{COUNT, SAMPLING_RATE_KEY, UCOLLECT};

/// The name of the count that numbers the files of a recording.
const FILES_EARLIER: &str = "files.earlier";

/// The start of one trace.
#[derive(Debug, Clone)]
pub struct Head {
    pub header: Header,
    pub start: Timestamp,
    /// How many files of its recording came before. Only ucollect writes this.
    pub number: Option<u64>,
    /// The latest time among its first events.
    pub first_ticks: u64,
}

impl Head {
    /// Reads as far as the first events. The result also says whether the reader can go on.
    pub fn read(reader: &mut Reader<impl Read>) -> (Head, Result<Block, ReadError>) {
        let header = reader.header().clone();
        let mut head = Head { start: start_of(&header).unwrap_or_default(), header, number: None, first_ticks: 0 };
        loop {
            let outcome = reader.read_block(|event| {
                head.number = head.number.or_else(|| file_number(event));
                head.first_ticks = head.first_ticks.max(event.ticks);
            });
            if !matches!(outcome, Ok(Block::Definitions)) {
                return (head, outcome);
            }
        }
    }

    pub fn time_at(&self, ticks: u64) -> Timestamp {
        let elapsed_ticks = i128::from(ticks) - i128::from(self.header.start_ticks);
        let seconds = elapsed_ticks as f64 / self.header.ticks_per_second as f64;
        let elapsed = SignedDuration::try_from_secs_f64(seconds).ok();
        elapsed.and_then(|elapsed| self.start.checked_add(elapsed).ok()).unwrap_or(self.start)
    }

    /// Empty for the traces of other tools.
    pub fn host(&self) -> &str {
        self.header.property("Host").unwrap_or_default()
    }

    /// Equal for the files of one recording, and for those of its restarts.
    pub fn series(&self) -> [&str; 3] {
        ["Host", "Options", "ProcessId"].map(|key| self.header.property(key).unwrap_or_default())
    }

    /// Whether this is the file that the recording wrote next.
    pub fn follows(&self, earlier: &Head) -> bool {
        let next_number = earlier.number.and_then(|number| number.checked_add(1));
        self.series() == earlier.series() && self.number.is_some() && self.number == next_number
    }

    /// Equal for the files whose samples can be added up.
    pub fn describe_samples(&self) -> String {
        let period = self.header.property(SAMPLING_RATE_KEY).and_then(|text| text.parse::<f64>().ok());
        match period {
            _ if self.header.version < 6 => "dotnet-trace's samples of thread time".into(),
            Some(period) if period > 0.0 => format!("{} samples a second", (1e10 / period).round() / 10.0),
            _ => "1000 samples a second".into(),
        }
    }
}

fn start_of(header: &Header) -> Option<Timestamp> {
    let [year, month, _weekday, day, hour, minute, second, millisecond] = header.start_utc;
    let [month, day, hour, minute, second] = [month, day, hour, minute, second].map(|part| i8::try_from(part).ok());
    let nanosecond = i32::from(millisecond).checked_mul(1_000_000)?;
    let time = DateTime::new(year.try_into().ok()?, month?, day?, hour?, minute?, second?, nanosecond).ok()?;
    TimeZone::UTC.to_timestamp(time).ok()
}

fn file_number(event: &Event<'_>) -> Option<u64> {
    let mut fields = Cursor::new(event.payload);
    let is_count = event.schema.provider == UCOLLECT && event.schema.name == COUNT;
    if is_count && fields.utf16z()? == FILES_EARLIER { fields.u64() } else { None }
}
