//! The blocks of a pcapng file other than packets, which arrive from the agent ready to write.

use nodescope_proto::{VERSION, v1::CaptureInterface};

use crate::{
    error::{Error, Result},
    target::Target,
};

const SECTION_HEADER: u32 = 0x0a0d_0d0a;
const INTERFACE_DESCRIPTION: u32 = 1;
const BYTE_ORDER_MAGIC: u32 = 0x1a2b_3c4d;
const ETHERNET: u32 = 1;

const APPLICATION: u16 = 4;
const INTERFACE_NAME: u16 = 2;
const INTERFACE_DESCRIPTION_TEXT: u16 = 3;
const TIME_RESOLUTION: u16 = 9;
const FILTER: u16 = 11;
const NANOSECONDS: u8 = 9;

/// A little-endian block: its fixed fields, then its options.
fn block(kind: u32, fields: &[u32], options: &[(u16, &[u8])]) -> Result<Vec<u8>> {
    let mut body: Vec<u8> = fields.iter().flat_map(|field| field.to_le_bytes()).collect();
    for &(code, value) in options.iter().chain(&[(0, &[][..])]) {
        let length = u16::try_from(value.len()).map_err(|_| Error::new("a name is too long for pcapng"))?;
        body.extend([&code.to_le_bytes(), &length.to_le_bytes(), value].concat());
        body.resize(body.len().next_multiple_of(4), 0);
    }
    let total = (body.len() as u32 + 12).to_le_bytes();
    Ok([&kind.to_le_bytes(), &total, &body[..], &total].concat())
}

pub struct Sections {
    target: String,
    node: String,
    filter: String,
    snap_length: u32,
    has_interface: bool,
}

impl Sections {
    pub fn new(target: &Target, node: String, filter: String, snap_length: u32) -> Self {
        Self { target: target.label(), node, filter, snap_length, has_interface: false }
    }

    pub fn header(&self) -> Result<Vec<u8>> {
        // Version 1.0, and a section of unknown length.
        block(
            SECTION_HEADER,
            &[BYTE_ORDER_MAGIC, 1, u32::MAX, u32::MAX],
            &[(APPLICATION, format!("nodescope {VERSION}").as_bytes())],
        )
    }

    pub fn interface(&mut self, interface: &CaptureInterface) -> Result<Vec<u8>> {
        self.has_interface = true;
        let (name, place) = (format!("{}/{}", self.target, interface.name), format!("on node {}", self.node));
        // The first byte says that the filter is a libpcap expression.
        let filter = [&[0], self.filter.as_bytes()].concat();
        let mut options = vec![
            (INTERFACE_NAME, name.as_bytes()),
            (INTERFACE_DESCRIPTION_TEXT, place.as_bytes()),
            (TIME_RESOLUTION, &[NANOSECONDS]),
        ];
        options.extend((!self.filter.is_empty()).then_some((FILTER, &filter[..])));
        block(INTERFACE_DESCRIPTION, &[interface.link_type, self.snap_length], &options)
    }

    /// libpcap refuses a file with no interface, so one that caught nothing gets a stand-in.
    pub fn end(&mut self) -> Result<Vec<u8>> {
        if self.has_interface {
            return Ok(Vec::new());
        }
        self.interface(&CaptureInterface { id: 0, name: "any".into(), link_type: ETHERNET })
    }
}
