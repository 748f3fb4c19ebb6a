//! Progress bars on standard error, drawn only on a terminal and removed when the work ends.

use std::io::Read;
use std::sync::LazyLock;
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

/// All bars share one drawing area, so that a message can be printed above them.
static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// One bar, with the rate and, when the total is known, the time left.
pub struct Progress(ProgressBar);

impl Progress {
    /// A bar that counts bytes.
    pub fn bytes(label: &str, total: Option<u64>) -> Self {
        Self::new(label, total, "{bytes}", "{bytes_per_sec}")
    }

    /// A bar that counts keys, tables or other things.
    pub fn items(label: &str, total: Option<u64>) -> Self {
        Self::new(label, total, "{human_pos}", "{per_sec:0}")
    }

    /// A spinner, for work that gives no measure of how far it is.
    pub fn spinner(label: &str) -> Self {
        Self::with_template(label, None, "{spinner} {msg} {elapsed}")
    }

    /// Shows a [`spinner`](Self::spinner) while `work` runs.
    pub fn during<T>(label: &str, work: impl FnOnce() -> T) -> T {
        let _spinner = Self::spinner(label);
        work()
    }

    fn new(label: &str, total: Option<u64>, done: &str, rate: &str) -> Self {
        let template = match total {
            Some(_) => format!("{{msg}} {{wide_bar}} {done}, {rate}, {{eta}} left"),
            None => format!("{{spinner}} {{msg}} {done}, {rate}"),
        };
        Self::with_template(label, total, &template)
    }

    fn with_template(label: &str, total: Option<u64>, template: &str) -> Self {
        let style = ProgressStyle::with_template(template).expect("the templates are valid");
        let bar =
            BARS.add(total.map_or_else(ProgressBar::no_length, ProgressBar::new).with_style(style));
        bar.set_message(label.to_owned());
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(200));
        }
        Self(bar)
    }

    /// Says how much is done so far.
    pub fn set(&self, done: u64) {
        self.0.set_position(done);
    }

    /// Wraps `reader` so that the bytes read from it move the bar.
    pub fn count_reads<R: Read>(&self, reader: R) -> impl Read + use<R> {
        self.0.wrap_read(reader)
    }

    /// Removes the bar before it is dropped.
    pub fn clear(&self) {
        self.0.finish_and_clear();
        BARS.remove(&self.0);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.clear();
    }
}

/// Runs `print` with the bars out of its way.
pub(crate) fn above_bars(print: impl FnOnce()) {
    BARS.suspend(print);
}
