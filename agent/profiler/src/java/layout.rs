//! Where a HotSpot JVM keeps what a stack needs. It lists its own structures, for its debugger.

use std::collections::HashMap;

use crate::target::{memory::Memory, space::Loaded};

const MAX_ENTRIES: u64 = 4096;
const MAX_NAME_BYTES: usize = 128;

/// By `Type::_field` its offset, or its address if it is static. By `Type` its size.
struct Listing(HashMap<String, u64>);

impl Listing {
    fn read(memory: Memory, jvm: Loaded) -> Option<Self> {
        let variable = |name: &str| memory.get::<u64>(jvm.address_of(&format!("gHotSpotVM{name}"))?, 0u32);
        let text = |entry, offset: u64| {
            String::from_utf8(memory.c_string(memory.pointer(entry, offset)?, MAX_NAME_BYTES)?).ok()
        };
        let entries = |list: &str, stride: &str| {
            let (start, stride) = variable(list).zip(variable(stride))?;
            Some((0..MAX_ENTRIES).map(move |index| start.wrapping_add(index.wrapping_mul(stride))))
        };
        let column = |name: &str| variable(&format!("StructEntry{name}Offset"));
        let [kind, field, is_static, offset, address] =
            ["TypeName", "FieldName", "IsStatic", "Offset", "Address"].map(column);
        let mut values = HashMap::from_iter(entries("Structs", "StructEntryArrayStride")?.map_while(|entry| {
            let value =
                memory.get(entry, if memory.get::<u32>(entry, is_static?)? == 0 { offset? } else { address? })?;
            Some((format!("{}::{}", text(entry, kind?)?, text(entry, field?)?), value))
        }));
        let (kind, size) = variable("TypeEntryTypeNameOffset").zip(variable("TypeEntrySizeOffset"))?;
        let sizes = entries("Types", "TypeEntryArrayStride")?;
        values.extend(sizes.map_while(|entry| Some((text(entry, kind)?, memory.get(entry, size)?))));
        Some(Self(values))
    }

    /// The first of these names, which are separated by spaces, that it has.
    fn get(&self, names: &str) -> Option<u64> {
        names.split(' ').find_map(|name| self.0.get(name).copied())
    }
}

macro_rules! layout {
    ($($field:ident = $names:literal,)*) => {
        pub struct Layout {
            $(pub $field: u64,)*
        }

        impl Layout {
            /// `None` for a release whose structures are not these, as from 23 on.
            pub fn read(memory: Memory, jvm: Loaded) -> Option<Self> {
                let listing = Listing::read(memory, jvm)?;
                Some(Self { $($field: listing.get($names)?,)* })
            }
        }
    };
}

layout! {
    release = "Abstract_VM_Version::_vm_major_version",
    heaps = "CodeCache::_heaps",
    array_length = "GrowableArrayBase::_len GenericGrowableArray::_len",
    array_items = "GrowableArray<int>::_data",
    heap_space = "CodeHeap::_memory",
    heap_segments = "CodeHeap::_segmap",
    heap_segment_bits = "CodeHeap::_log2_segment_size",
    space_start = "VirtualSpace::_low",
    space_end = "VirtualSpace::_high",
    block_size = "HeapBlock",
    blob_name = "CodeBlob::_name",
    blob_code = "CodeBlob::_code_begin",
    blob_frame_words = "CodeBlob::_frame_size",
    blob_frame_complete = "CodeBlob::_frame_complete_offset",
    compiled_method = "CompiledMethod::_method",
    compiled_scopes = "CompiledMethod::_scopes_data_begin",
    compiled_entry = "nmethod::_verified_entry_point",
    compiled_metadata = "nmethod::_metadata_offset",
    compiled_records = "nmethod::_scopes_pcs_offset",
    compiled_records_end = "nmethod::_dependencies_offset",
    record_size = "PcDesc",
    record_position = "PcDesc::_pc_offset",
    record_scope = "PcDesc::_scope_decode_offset",
    method_details = "Method::_constMethod",
    details_pool = "ConstMethod::_constants",
    details_name = "ConstMethod::_name_index",
    pool_size = "ConstantPool",
    pool_class = "ConstantPool::_pool_holder",
    class_pool = "InstanceKlass::_constants",
    class_name = "Klass::_name",
    symbol_length = "Symbol::_length",
    symbol_text = "Symbol::_body",
    flags = "JVMFlag::flags",
    flag_count = "JVMFlag::numFlags",
    flag_size = "JVMFlag",
    flag_name = "JVMFlag::_name",
    flag_value = "JVMFlag::_addr",
}

impl Layout {
    /// Whether one of these `-XX` switches is on.
    pub fn has_any_flag(&self, memory: Memory, names: &[&str]) -> Option<bool> {
        let (list, count) = memory.pointer(self.flags, 0u32).zip(memory.get::<u64>(self.flag_count, 0u32))?;
        let is_on = |flag: u64| {
            let name = memory.c_string(memory.pointer(flag, self.flag_name)?, MAX_NAME_BYTES)?;
            names.iter().find(|wanted| wanted.as_bytes() == name)?;
            memory.get::<u8>(memory.pointer(flag, self.flag_value)?, 0u32)
        };
        let flags = (0..count.min(MAX_ENTRIES)).map(|index| list.wrapping_add(index.wrapping_mul(self.flag_size)));
        Some(flags.filter_map(is_on).any(|value| value != 0))
    }
}
