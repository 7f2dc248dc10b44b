//! The shape that every inspection answer has: batches of items, with notices.

use crate::v1;

pub trait Batch: prost::Message + Sized + 'static {
    type Item: prost::Message;

    fn new(items: Vec<Self::Item>, notices: Vec<String>) -> Self;

    fn into_parts(self) -> (Vec<Self::Item>, Vec<String>);
}

macro_rules! batches {
    ($($response:ident.$field:ident: $item:ident,)*) => {$(
        impl Batch for v1::$response {
            type Item = v1::$item;

            fn new(items: Vec<Self::Item>, notices: Vec<String>) -> Self {
                Self { $field: items, notices }
            }

            fn into_parts(self) -> (Vec<Self::Item>, Vec<String>) {
                (self.$field, self.notices)
            }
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
    ExamineNodeResponse.items: NodeEvidence,
    ReadNodeLogResponse.items: LogLine,
    ReadPodLogResponse.items: LogLine,
}
