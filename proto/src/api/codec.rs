//! prost's codec, with a bound on the memory that a message may take once it is decoded.
//!
//! A size limit alone does not give one: an empty nested message is two bytes on the wire and
//! hundreds in memory. So a message is first weighed, by a walk that allocates nothing.

use std::{marker::PhantomData, sync::LazyLock};

use foldhash::HashMap;
use prost::{
    Message, Name,
    bytes::Buf,
    encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field},
};
use prost_types::{FileDescriptorSet, field_descriptor_proto::Type};
use tonic::{
    Status,
    codec::{BufferSettings, Codec, DecodeBuf, Decoder},
};
use tonic_prost::ProstEncoder;

/// The largest supported cluster, with every pod different, weighs under half of this.
const MAX_WEIGHT: usize = 1 << 30;
/// What a field takes in its message's struct, at most.
const SLOT: usize = 24;

enum Field {
    Message(usize),
    Text,
    /// Packed, so that one byte may become eight.
    Numbers,
}

struct Schema {
    indexes: HashMap<String, usize>,
    messages: Vec<HashMap<u32, Field>>,
}

static SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
    let files = FileDescriptorSet::decode(crate::v1::DESCRIPTORS).unwrap_or_default().file;
    let mut named = Vec::new();
    for (file, message) in files.iter().flat_map(|file| file.message_type.iter().map(move |message| (file, message))) {
        let name = format!("{}.{}", file.package(), message.name());
        named.extend(message.nested_type.iter().map(|entry| (format!("{name}.{}", entry.name()), entry)));
        named.push((name, message));
    }
    let indexes: HashMap<_, _> = named.iter().enumerate().map(|(at, (name, _))| (name.clone(), at)).collect();
    let field = |field: &prost_types::FieldDescriptorProto| match (
        field.r#type(),
        indexes.get(field.type_name().trim_start_matches('.')),
    ) {
        (_, Some(&message)) => Field::Message(message),
        (Type::String | Type::Bytes, _) => Field::Text,
        _ => Field::Numbers,
    };
    let messages = named
        .iter()
        .map(|(_, message)| message.field.iter().map(|one| (one.number() as u32, field(one))).collect())
        .collect();
    Schema { indexes, messages }
});

/// No message here holds itself, so the schema bounds the recursion. `None` if it is malformed.
fn weigh(mut bytes: &[u8], message: usize) -> Option<usize> {
    let fields = &SCHEMA.messages[message];
    let mut weight = SLOT * fields.len();
    while !bytes.is_empty() && weight <= MAX_WEIGHT {
        let (number, wire_type) = decode_key(&mut bytes).ok()?;
        if wire_type != WireType::LengthDelimited {
            skip_field(wire_type, number, &mut bytes, DecodeContext::default()).ok()?;
            continue;
        }
        let length = decode_varint(&mut bytes).ok()?.try_into().ok()?;
        let value = bytes.split_off(..length)?;
        weight += match fields.get(&number) {
            Some(&Field::Message(inner)) => weigh(value, inner)?,
            Some(Field::Text) => SLOT + value.len(),
            Some(Field::Numbers) => 8 * value.len(),
            None => 0,
        };
    }
    Some(weight)
}

/// Encodes `T`, and decodes `U`.
pub(crate) struct BoundedCodec<T, U>(PhantomData<(T, U)>);

impl<T, U> Default for BoundedCodec<T, U> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<T: Message + Send + 'static, U: Name + Default + Send + 'static> Codec for BoundedCodec<T, U> {
    type Encode = T;
    type Decode = U;
    type Encoder = ProstEncoder<T>;
    type Decoder = Self;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::new(BufferSettings::default())
    }

    fn decoder(&mut self) -> Self {
        Self::default()
    }
}

impl<T, U: Name + Default> Decoder for BoundedCodec<T, U> {
    type Item = U;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<U>, Status> {
        let bytes = buffer.copy_to_bytes(buffer.remaining());
        match SCHEMA.indexes.get(&U::full_name()).and_then(|&message| weigh(&bytes, message)) {
            Some(_weight @ ..=MAX_WEIGHT) => {
                // Converting a message copies parts of it, and planning indexes it.
                #[cfg(feature = "transport")]
                if let Some(reservation) = crate::transport::Reservation::current() {
                    reservation.grow(_weight + _weight / 2)?;
                }
                U::decode(bytes).map(Some).map_err(|error| Status::invalid_argument(error.to_string()))
            }
            Some(_) => Err(Status::resource_exhausted("the message would take over 1 GiB once decoded")),
            None => Err(Status::invalid_argument(format!("the message is not a {}", U::full_name()))),
        }
    }
}
