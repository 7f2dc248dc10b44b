//! The shape that every inspection answer has: batches of items, with notices.

use crate::v1;

/// The response header by which an agent says that its log calls behave as `logs.proto` describes.
pub const LOGS_REVISION_HEADER: &str = "nodescope-logs-revision";

/// One message of an inspection call's response stream: some items, and notices for the user.
pub trait Batch: prost::Message + Sized + 'static {
    type Item: prost::Message;

    fn new(items: Vec<Self::Item>, notices: Vec<String>) -> Self;

    fn into_parts(self) -> (Vec<Self::Item>, Vec<String>);

    /// Marks the response as having lost items. The call's final status says so too, but a client that follows a log
    /// may stop before that arrives.
    fn mark_incomplete(&mut self) {}

    fn is_incomplete(&self) -> bool {
        false
    }

    /// Marks the response as one after which more items follow at once.
    fn mark_behind(&mut self) {}

    fn is_behind(&self) -> bool {
        false
    }
}

macro_rules! batches {
    ($($response:ident.$field:ident: $item:ident $(with $incomplete:ident and $behind:ident)?,)*) => {$(
        impl Batch for v1::$response {
            type Item = v1::$item;

            fn new(items: Vec<Self::Item>, notices: Vec<String>) -> Self {
                Self { $field: items, notices, $($incomplete: false, $behind: false)? }
            }

            fn into_parts(self) -> (Vec<Self::Item>, Vec<String>) {
                (self.$field, self.notices)
            }

            $(fn mark_incomplete(&mut self) {
                self.$incomplete = true;
            }

            fn is_incomplete(&self) -> bool {
                self.$incomplete
            }

            fn mark_behind(&mut self) {
                self.$behind = true;
            }

            fn is_behind(&self) -> bool {
                self.$behind
            })?
        }
    )*};
}

batches! {
    ListProcessesResponse.processes: Process,
    ListNamespacesResponse.items: LinuxNamespace,
    ListSocketsResponse.items: Socket,
    DescribeNetworkResponse.items: Network,
    WatchUsageResponse.items: CgroupUsage,
    DescribeDiskResponse.items: DiskReport,
    ExaminePodResponse.items: PodEvidence,
    ExamineFilesResponse.items: PathEvidence,
    ExamineNodeResponse.items: NodeEvidence,
    ReadStacksResponse.items: ProcessStacks,
    ReadNodeLogResponse.items: LogLine with incomplete and behind,
    ReadPodLogResponse.items: LogLine with incomplete and behind,
}
