//! The progress bar of the pipe commands, which shows only on a terminal.

use std::fs::File;
use std::io::{self, IsTerminal, Seek};
use std::os::fd::AsFd;

use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};
use sheetbend::StreamInfo;

const WITH_END: &str = "{wide_bar} {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left{msg}";
const ENDLESS: &str = "{spinner} {bytes}, {bytes_per_sec}{msg}";

pub(crate) struct Progress(ProgressBar);

impl Progress {
    /// Call it before stdin is read.
    pub(crate) fn start() -> Self {
        let (bar, template) = match input_length() {
            Some(length) => (ProgressBar::new(length), WITH_END),
            None => (ProgressBar::no_length(), ENDLESS),
        };
        let style = ProgressStyle::with_template(template).expect("the template is well formed");
        Self(bar.with_style(style).with_finish(ProgressFinish::AndClear))
    }

    pub(crate) fn show(&self, info: &StreamInfo) {
        let (sent, received) = (info.bytes_written, info.bytes_read);
        if received > 0 && io::stdout().is_terminal() {
            // It would be drawn over the data.
            self.0.finish_and_clear();
        } else if self.0.length().is_some() {
            self.0.set_message(format!("; {} received", HumanBytes(received)));
            self.0.set_position(sent);
        } else if sent + received > 0 && !(io::stdin().is_terminal() && io::stdout().is_terminal())
        {
            self.0.set_position(sent + received);
        }
    }
}

/// What is left of stdin, if it is a file.
fn input_length() -> Option<u64> {
    let mut file = File::from(io::stdin().as_fd().try_clone_to_owned().ok()?);
    let length = file.metadata().ok().filter(|it| it.is_file())?.len();
    length.checked_sub(file.stream_position().ok()?).filter(|&left| left > 0)
}
