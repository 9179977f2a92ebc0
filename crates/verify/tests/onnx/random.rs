//! Random graphs give the same answers in the runtime and in onnxruntime.

use tfport_ir::Op;
use tfport_ir::op::Pool;
use tfport_onnx::{OPSETS, Options};
use tfport_tensor::DType;

use crate::generator::{Generator, folder};
use crate::primitives::STEPS;
use crate::{difference, run, run_converted};

const GRAPHS: u64 = 2000;
const STEPS_PER_GRAPH: usize = 4;

fn check(seed: u64) -> Result<(), String> {
    let mut generator = Generator::new(seed);
    for _ in 0..STEPS_PER_GRAPH {
        generator.pick(&STEPS)(&mut generator);
    }
    let options = Options { opset: generator.random.u32(OPSETS), ..Options::default() };
    let (graph, feed) = generator.finish();
    let has_wide_window = graph.nodes().any(|(_, node)| {
        matches!(node.op, Op::Conv { .. } | Op::ConvTranspose { .. } | Op::Pool { pool: Pool::Average, .. })
            && node.types[0].dtype == DType::F64
    });
    if has_wide_window {
        let is_refused = !tfport_onnx::unsupported(&graph, &options).is_empty();
        return if is_refused { Ok(()) } else { Err(format!("seed {seed}: a float64 window is not refused")) };
    }
    if graph.outputs().is_empty() {
        return Ok(());
    }
    let report = |problem: String| format!("seed {seed}, opset {}: {problem}\n{graph}feed {feed:?}", options.opset);
    let want = run(&graph, &feed).map_err(|error| report(error.to_string()))?;
    let optimised = tfport_passes::lift(&graph, &folder()).and_then(|lifted| tfport_passes::fuse(&lifted, &folder()));
    let optimised = optimised.map_err(|error| report(error.to_string()))?;
    let answers = [
        ("the optimised runtime", run(&optimised, &feed)),
        ("onnxruntime", run_converted(&graph, &options, &feed).flatten()),
        ("onnxruntime, optimised", run_converted(&optimised, &options, &feed).flatten()),
    ];
    for (engine, got) in answers {
        let got = got.map_err(|error| report(format!("{engine}: {error}")))?;
        for ((got, want), (_, value)) in got.iter().zip(&want).zip(graph.outputs()) {
            if let Some(problem) = difference(got, want, None) {
                return Err(report(format!("{engine}: {value:?} = {:?}: {problem}", graph.node(value.node).op)));
            }
        }
    }
    Ok(())
}

#[test]
fn engines_agree_on_random_graphs() {
    let first = std::env::var("TFPORT_SEED").map_or(0, |seed| seed.parse().unwrap());
    let failures: Vec<_> = (first..first + GRAPHS).filter_map(|seed| check(seed).err()).collect();
    assert!(failures.is_empty(), "{} of {GRAPHS} graphs differ:\n{}", failures.len(), failures.join("\n\n"));
}
