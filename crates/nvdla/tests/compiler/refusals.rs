//! What the hardware cannot do is refused by name, and the rest of the network still compiles.

use tenon_ir::text;
use tenon_loadable::Config;
use tenon_nvdla::{Compiler, Options};

use crate::harness::{Scales, compile};

#[test]
fn each_refusal_names_its_layer_and_cause() {
    for (line, code, cause) in [
        ("softmax(axis:1) %x", "nvdla.operator", "softmax"),
        ("binary(div) %x %x", "nvdla.operator", "only by a constant"),
        ("unary(exp) %x", "nvdla.function", "Exp"),
        ("lrn(size:4,alpha:1,beta:0.5,bias:1) %x", "nvdla.lrn", "4 channels"),
        ("reduce(kind:sum,axes:[1]) %x", "nvdla.reduce", "[1]"),
        ("concat(axis:0) %x %x", "nvdla.batch", "joins batches"),
        ("transpose(order:[0,2,3,1]) %x", "nvdla.layout", "not 1600"),
        ("reshape(shape:[1,2,2,20,20]) %x", "nvdla.shape", "1x2x2x20x20"),
        ("concat(axis:1) %x %none", "nvdla.shape", "1x0x20x20"),
        ("cast(i32) %x", "nvdla.type", "holds"),
        ("matmul(transpose_b:false) %x %x", "nvdla.weights", "computed"),
        ("binary(add) %x %huge", "nvdla.range", "1e6"),
        ("pool(kind:max,window:(kernel:(2,2),dilation:(2,2))) %x", "nvdla.pool", "2x2"),
        ("resize(size:(40,40),scale:(2,2),mapping:half_pixel,filter:linear) %x", "nvdla.resize", "nearest"),
    ] {
        let source = format!(
            "%x = input : f32[1,4,20,20]\n%huge = const 1e6 : f32[]\n%none = const : f32[1,0,20,20]
             %y = {line}\noutput \"y\" %y"
        );
        let compiler = Compiler::new(
            &text::parse(&source).unwrap(),
            &Options { config: Config::Full, scales: None, symmetric: false },
        )
        .unwrap();
        let [(0, refusal)] = &compiler.refusals()[..] else { panic!("{line} is not refused") };
        let found = &refusal.diagnostics()[0];
        assert!(found.code == code && found.layer.as_deref() == Some("y") && found.message.contains(cause), "{found}");
        assert_eq!(compiler.compile(compiler.graph()).unwrap_err().diagnostics(), refusal.diagnostics());
    }
}

#[test]
fn a_missing_precision_or_scale_is_named() {
    let source = "%x = input : f32[1,2,3,3]\n%w = const : f32[2,2,1,1]\n%b = const : f32[2]
        %y = conv(window:(kernel:(1,1))) %x %w %b\noutput \"y\" %y";
    let fault = |config, scales| compile(&text::parse(source).unwrap(), config, scales).unwrap_err().to_string();
    assert!(fault(Config::Small, None).contains("nvdla-small computes only in INT8"));
    assert!(fault(Config::Large, Some(Scales::from([("x".into(), 0.1)]))).contains("no INT8 scale for `y`"));
}

#[test]
fn more_operations_than_a_loadable_holds_are_refused() {
    let source = "%x = input : f32[200,1,1,400]
        %y = slice(ranges:[(start:0,step:1,len:200),(start:0,step:1,len:1),(start:0,step:1,len:1),(start:399,step:-1,len:400)]) %x
        output \"y\" %y";
    let error = compile(&text::parse(source).unwrap(), Config::Full, None).unwrap_err();
    assert!(error.to_string().contains("80000 operations"), "{error}");
}

#[test]
fn a_block_of_memory_that_the_runtime_cannot_map_is_refused() {
    let rectified = |width: usize| {
        let source = format!("%x = input : f32[1,1,8192,{width}]\n%y = unary(relu) %x\noutput \"y\" %y");
        compile(&text::parse(&source).unwrap(), Config::Full, None)
    };
    rectified(8191).unwrap();
    let error = rectified(8192).unwrap_err();
    assert!(error.to_string().contains("2147483648 bytes in one block"), "{error}");
}
