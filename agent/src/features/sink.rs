//! How work that runs on a thread hands over its results.

use crate::error::Result;

/// Where an inspection puts what it finds. Adding fails once nobody is listening.
pub trait Sink<T> {
    fn item(&mut self, item: T) -> Result<()>;
    /// Says what the answer leaves out.
    fn notice(&mut self, notice: String);
    /// A notice that some items could not be read, so that the absence of one proves nothing.
    fn gap(&mut self, notice: String) {
        self.notice(notice);
    }

    /// Says what was asked for and is lost. The work goes on, and the call then fails.
    fn loss(&mut self, loss: String) {
        self.notice(loss);
    }
    /// Sends what has been added. With nothing to send, it still tells whether anybody is listening.
    fn flush(&mut self) -> Result<()>;

    /// As [`Sink::flush`], when all that exists has been added and the work waits for more.
    fn caught_up(&mut self) -> Result<()> {
        self.flush()
    }
}
