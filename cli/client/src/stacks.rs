//! What each thread of a target is doing now, and what it waits for.

use std::collections::BTreeSet;

use nodescope_link::http2::Channel;
use nodescope_proto::v1::{
    AwaitedFile, DumpJavaThreadsRequest, ProcessStacks, ReadStacksRequest, stacks_service_client::StacksServiceClient,
};

use crate::{
    client::Client,
    connect,
    error::{Context, Error, Result},
    listing,
    listing::{List, MAX_REPORT_BYTES, OnNode},
    symbols::Symbols,
    target::{Need, Selection, Target, peers},
};

/// Whose stacks to read, and how.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Only this process, by its id on the node. A node needs one.
    pub pid: Option<u32>,
    /// Whether a thread may be paused for a moment, if its stack cannot be read otherwise.
    pub may_pause: bool,
    /// Names for stripped code.
    pub symbols: Symbols,
}

pub(crate) fn service(channel: Channel) -> StacksServiceClient<Channel> {
    StacksServiceClient::new(channel).max_decoding_message_size(MAX_REPORT_BYTES)
}

/// Joins the items in which an agent has sent one large process.
pub(crate) fn join_items(mut items: Vec<ProcessStacks>) -> Vec<ProcessStacks> {
    items.dedup_by(|next, earlier| {
        if next.pid == earlier.pid {
            earlier.stacks.append(&mut next.stacks);
        }
        next.pid == earlier.pid
    });
    items
}

fn awaited_files(list: &mut List<OnNode<ProcessStacks>>) -> impl Iterator<Item = &mut AwaitedFile> {
    let groups = list.items.iter_mut().flat_map(|process| &mut process.item.stacks);
    groups.filter_map(|group| group.wait.as_mut()).flat_map(|wait| &mut wait.files)
}

/// The threads of every process of the selected pods, or of one process.
pub async fn read(client: &Client, selection: &Selection, options: &Options) -> Result<List<OnNode<ProcessStacks>>> {
    selection.check_one_for(options.pid)?;
    let targets = client.resolve_all(selection, Need::Processes).await?;
    targets.targets.iter().try_for_each(|target| target.check_process(options.pid))?;
    if options.may_pause && !targets.targets.is_empty() {
        client
            .notices()
            .info("a thread is paused for a moment if its stack cannot be read otherwise; --no-pause forbids that");
    }
    let ask = async |target: &Target, channel: Channel| {
        let node = connect::node_name(target, &channel).await?;
        let pid = options.pid.unwrap_or(0);
        let request = ReadStacksRequest { target: Some(target.proto.clone()), pid, may_pause: options.may_pause };
        let items = listing::receive(service(channel).read_stacks(request).await, target, client.notices()).await?;
        if items.is_empty() {
            return Err(Error::new("what it ran has ended just now").hint("try again"));
        }
        Ok(join_items(items).into_iter().map(|item| OnNode { node: node.clone(), item }).collect())
    };
    let mut list = listing::gather(client, targets, "cannot read the stacks of", ask).await;
    let groups = list.items.iter_mut().flat_map(|process| &mut process.item.stacks);
    options.symbols.name(groups.flat_map(|group| &mut group.frames), client.notices());

    let peer = |file: &AwaitedFile| peers::canonical(file.peer_address.as_ref()?);
    let addresses = BTreeSet::from_iter(awaited_files(&mut list).filter_map(|file| peer(file)));
    if !selection.local {
        let names = peers::look_up(client.cluster().await?, addresses, client.notices()).await;
        awaited_files(&mut list).for_each(|file| file.peer_name = peer(file).and_then(|it| names.get(&it).cloned()));
    }
    Ok(list)
}

async fn ask_jvm(client: &Client, target: &Target, pid: Option<u32>) -> Result<String> {
    target.check_process(pid)?;
    let mut service = service(client.connect(target).await?);
    client.notices().info(format_args!(
        "asking the JVM of {target} for a thread dump: it may get SIGQUIT, and pauses all of its threads for a moment"
    ));
    let request = DumpJavaThreadsRequest { target: Some(target.proto.clone()), pid: pid.unwrap_or(0) };
    let mut replies = service.dump_java_threads(request).await?.into_inner();
    let mut dump = String::new();
    while let Some(reply) = replies.message().await? {
        reply.notices.iter().for_each(|notice| client.notices().info(notice));
        dump += &reply.text;
    }
    Ok(dump)
}

/// The JVM's own thread dump, as `jstack -l` prints it. That needs the right to exec.
pub async fn java_thread_dump(client: &Client, selection: &Selection, pid: Option<u32>) -> Result<String> {
    selection.check_one_for(pid)?;
    let target = client.resolve_one(selection, Need::Processes).await?;
    ask_jvm(client, &target, pid).await.context(format_args!("cannot get a thread dump of {target}"))
}
