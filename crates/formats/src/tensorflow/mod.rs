use tenon_ir::{Graph, Result};
pub(crate) struct Model;
pub(crate) fn recognises(_: &[u8]) -> bool {
    false
}
pub(crate) fn decode(_: bytes::Bytes) -> Result<Model> {
    todo!()
}
pub(crate) fn import(_: &Model, _: &crate::ImportOptions) -> Result<Graph> {
    todo!()
}
pub(crate) fn outline(_: &Model) -> crate::Outline {
    todo!()
}
pub(crate) fn operators() -> Vec<(&'static str, Vec<&'static str>)> {
    Vec::new()
}
