//! The self-test, the planner and FP16's range, on graphs written for the purpose.

use tenon_ir::{ErrorKind, Graph, Result, Tensor, Unary, text};
use tenon_runtime::self_test::{self, Recipe, SelfTest};
use tenon_runtime::{Chosen, Executor, Plan, Precision, lower, range};

fn plan(graph: &Graph, precision: Precision, peaks: &[range::Peak]) -> Plan {
    let optimised = tenon_opt::optimise(graph).unwrap();
    lower(
        &optimised,
        tenon_cpu::backend(None).layouts(precision),
        &range::shifts(&optimised, peaks),
        &Default::default(),
    )
    .unwrap()
}

fn executor(plan: &Plan) -> Box<dyn Executor> {
    // With instructions for FP16, tensors are not rounded between steps, and so cannot overflow there.
    let cap = (plan.precision == Precision::Fp16).then_some(tenon::InstructionSet::Portable);
    tenon_cpu::backend(cap).load(&[Chosen::best(plan.clone())], &[]).unwrap().executor(1).unwrap()
}

fn self_test(graph: &Graph, plan: &Plan) -> Result<SelfTest> {
    self_test::run(graph, plan, &mut *executor(plan), Recipe::default(), &|_| {})
}

fn branches() -> Graph {
    let source = "%x = input : f32[1,8,6,6]
        %w = const : f32[8,8,1,1]
        %b = const : f32[8]
        %v = const : f32[8,16,1,1]
        %first = conv(window:(kernel:(1,1))) %x %w %b
        %stem = unary(relu) %first
        %left = conv(window:(kernel:(1,1))) %stem %w %b
        %right = pool(kind:max,window:(kernel:(3,3),pad_before:(1,1),pad_after:(1,1))) %stem
        %both = concat(axis:1) %left %right
        %mixed = conv(window:(kernel:(1,1))) %both %v %b
        %y = binary(add) %mixed %stem
        output \"y\" %y";
    text::parse(source).unwrap()
}

#[test]
fn layouts_change_only_at_the_edges_and_memory_is_reused() {
    let plan = plan(&branches(), Precision::Fp32, &[]);
    assert_eq!(
        plan.steps.iter().map(|step| step.kind()).collect::<Vec<_>>(),
        ["copy", "conv", "conv", "pool", "conv", "copy"]
    );
    assert_eq!(plan.steps[2].output.buffer, plan.steps[3].output.buffer);
    assert!(plan.arena_bytes < plan.buffers.iter().map(|buffer| buffer.bytes.next_multiple_of(Plan::ALIGNMENT)).sum());
}

#[test]
fn the_self_test_names_the_layer_that_went_wrong() {
    let graph = branches();
    let sound = plan(&graph, Precision::Fp32, &[]);
    assert!(self_test(&graph, &sound).unwrap().worst_error < 1e-6);

    let (mut wrong_activation, mut overlapping) = (sound.clone(), sound.clone());
    wrong_activation.steps[1].epilogue.after = Some(Unary::LeakyRelu { slope: 0.01 });
    overlapping.steps[3].output = overlapping.steps[2].output.clone();
    for (plan, layer) in [(wrong_activation, "stem"), (overlapping, "right")] {
        let error = self_test(&graph, &plan).unwrap_err();
        assert_eq!((error.kind(), error.diagnostics()[0].layer.as_deref()), (ErrorKind::Mismatch, Some(layer)));
    }
}

#[test]
fn activations_beyond_fp16_are_stored_scaled_or_else_reported() {
    let source = "%x = input : f32[1,1,4,4]
        %up = const 600 : f32[1,1,1,1]
        %down = const 0.001 : f32[1,1,1,1]
        %b = const 7 : f32[1]
        %large = conv(window:(kernel:(1,1))) %x %up %b
        %huge = conv(window:(kernel:(1,1))) %large %up %b
        %active = unary(relu) %huge
        %y = conv(window:(kernel:(1,1))) %active %down %b
        output \"y\" %y";
    let graph = text::parse(source).unwrap();
    assert_eq!(
        self_test(&graph, &plan(&graph, Precision::Fp16, &[])).unwrap_err().diagnostics()[0].code,
        "self-test.overflow"
    );

    let exact = plan(&graph, Precision::Fp32, &[]);
    let peaks = range::find_peaks(&graph, &exact, &mut *executor(&exact)).unwrap();
    assert!(self_test(&graph, &plan(&graph, Precision::Fp16, &peaks)).unwrap().worst_error < 1e-3);
}

#[test]
fn a_weight_that_is_no_number_is_the_fault_of_the_model() {
    for weight in [f32::NAN, f32::INFINITY] {
        let source = "%x = input : f32[1,1,4,4]
            %w = const : f32[1,1,3,3]
            %b = const : f32[1]
            %y = conv(window:(kernel:(3,3),pad_before:(1,1),pad_after:(1,1))) %x %w %b
            output \"y\" %y";
        let mut graph = text::parse(source).unwrap();
        // Whether a kernel spreads such a weight depends on the CPU, so the mismatch comes from other weights.
        let differing = plan(&graph, Precision::Fp32, &[]);
        let weights = Tensor::new(&[1, 1, 3, 3], [vec![weight], vec![1.0; 8]].concat()).unwrap();
        graph.values[graph.nodes[0].inputs[1].0].constant = Some(weights);
        let error = self_test(&graph, &differing).unwrap_err();
        let found = &error.diagnostics()[0];
        assert_eq!((error.kind(), found.code, found.layer.as_deref()), (ErrorKind::Input, "model.weights", Some("y")));
    }
}

#[test]
fn an_output_that_rounds_a_nan_passes_the_self_test() {
    let source = "%x = input : f32[1,2,3,4]
        %difference = binary(sub) %x %x
        %nan = binary(div) %difference %difference
        %y = unary(round) %nan
        output \"y\" %y";
    let graph = text::parse(source).unwrap();
    self_test(&graph, &plan(&graph, Precision::Fp32, &[])).unwrap();
}
