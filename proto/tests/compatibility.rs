//! `reseat.v1` may grow, and nothing in it may change or go.
//!
//! `reseat.v1.binpb` is the committed descriptor set. After an addition, run this test with
//! `UPDATE_DESCRIPTORS=1` and commit the new one.

use std::collections::BTreeSet;

use prost::Message;
use prost_types::{DescriptorProto, FileDescriptorSet};

const COMMITTED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/reseat.v1.binpb");

fn message_promises(scope: &str, message: &DescriptorProto, promises: &mut BTreeSet<String>) {
    let name = format!("{scope}.{}", message.name());
    for field in &message.field {
        let group = field.oneof_index.map(|at| message.oneof_decl[at as usize].name());
        promises.insert(format!(
            "{name}.{} = {}: {:?} {:?} {} in {group:?}",
            field.name(),
            field.number(),
            field.label(),
            field.r#type(),
            field.type_name()
        ));
    }
    message.nested_type.iter().for_each(|nested| message_promises(&name, nested, promises));
    promises.insert(name);
}

/// One line for each thing that a client may have been built on.
fn promises(descriptors: &FileDescriptorSet) -> BTreeSet<String> {
    let mut promises = BTreeSet::new();
    for file in descriptors.file.iter().filter(|file| file.package() == "reseat.v1") {
        file.message_type.iter().for_each(|message| message_promises(file.name(), message, &mut promises));
        for values in &file.enum_type {
            promises.extend(
                values.value.iter().map(|value| format!("{}.{} = {}", values.name(), value.name(), value.number())),
            );
        }
        for (service, method) in
            file.service.iter().flat_map(|service| service.method.iter().map(move |method| (service, method)))
        {
            let streams = (method.client_streaming(), method.server_streaming());
            promises.insert(format!(
                "{}.{}({}) {} {streams:?}",
                service.name(),
                method.name(),
                method.input_type(),
                method.output_type()
            ));
        }
    }
    promises
}

#[test]
fn the_api_only_grows_and_its_descriptors_are_committed() {
    let mut current = FileDescriptorSet::decode(reseat_proto::v1::DESCRIPTORS).unwrap();
    current.file.iter_mut().for_each(|file| file.source_code_info = None);
    let committed = FileDescriptorSet::decode(std::fs::read(COMMITTED).unwrap().as_slice()).unwrap();
    let (before, after) = (promises(&committed), promises(&current));

    assert_eq!(&before - &after, BTreeSet::new(), "these were released, and are changed or gone");
    if std::env::var_os("UPDATE_DESCRIPTORS").is_some() {
        return std::fs::write(COMMITTED, current.encode_to_vec()).unwrap();
    }
    assert_eq!(&after - &before, BTreeSet::new(), "these are new: run this test with UPDATE_DESCRIPTORS=1");
}
