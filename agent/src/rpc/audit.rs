use std::{fs::File, io::Read, path::Path};

use nodescope_proto::v1::{
    AuditLogFile, ReadAuditLogRequest, ReadAuditLogResponse, audit_service_server::AuditService,
    read_audit_log_response::Part,
};
use tonic::Request;

use super::{Answer, Handlers, Replies, Sender, from_gate, if_given, stream};
use crate::{
    audit::Log,
    fault::{Attempt, Kind, Result, blocking},
    session::{Call, Entry},
};

const CHUNK_BYTES: u64 = 256 << 10;

fn send_file(
    entry: &Entry,
    sender: &Sender<ReadAuditLogResponse>,
    path: &Path,
    (file, size_bytes): (File, u64),
) -> Result<()> {
    let send = |part| sender.blocking_send(ReadAuditLogResponse { part: Some(part) });
    send(Part::File(AuditLogFile { path: path.display().to_string(), size_bytes }))?;
    let mut file = file.take(size_bytes);
    loop {
        let mut data = Vec::with_capacity(CHUNK_BYTES as usize);
        if file.by_ref().take(CHUNK_BYTES).read_to_end(&mut data).attempting(format_args!("read {}", path.display()))?
            == 0
        {
            return Ok(());
        }
        entry.count_out(data.len());
        send(Part::Data(data.into()))?;
    }
}

#[tonic::async_trait]
impl AuditService for Handlers {
    type ReadAuditLogStream = Replies<ReadAuditLogResponse>;

    async fn read_audit_log(&self, mut request: Request<ReadAuditLogRequest>) -> Answer<Self::ReadAuditLogStream> {
        let call: Call = from_gate(&mut request)?;
        let ReadAuditLogRequest { target, path } = request.into_inner();
        if target.as_ref().is_some_and(|target| target.as_pod().is_some()) {
            return Err(Kind::Invalid.because("an audit log belongs to a node, not to a pod").into());
        }
        let session = call.authorize(target, if_given(&path)).await?;
        session.announce();
        stream(session, |session, sender| async move {
            let inventory = if path.is_empty() { Some(session.agent().node.inventory().await?) } else { None };
            let log = blocking({
                let host = session.agent().node.host.clone();
                move || inventory.map_or_else(|| Log::at(&host, &path), |inventory| Log::find(&inventory))
            });
            let (log, entry) = (log.await?, session.entry.clone());
            sender.relay_thread(move |sender| log.each_file(|path, file| send_file(&entry, &sender, path, file))).await
        })
    }
}
