pub fn export_onnx(_: &tenon_ir::Graph, _: &std::path::Path) -> tenon_ir::Result<()> {
    todo!()
}
