//! A pattern logs, under its name, whether it fired and why not.

use std::sync::{Arc, Mutex};

use tfport_ir::op::Unary;
use tfport_ir::{Builder, Fold, Origin, Type};
use tfport_runtime::{Folder, Limits};
use tfport_tensor::{DType, Tensor};

struct Lines(Mutex<Vec<String>>);

impl log::Log for Lines {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        self.0.lock().unwrap().push(format!("{} {}", record.target(), record.args()));
    }

    fn flush(&self) {}
}

static LINES: Lines = Lines(Mutex::new(Vec::new()));

#[test]
fn patterns_say_why_they_did_not_fire() {
    log::set_logger(&LINES).unwrap();
    log::set_max_level(log::LevelFilter::Debug);
    let folder: Arc<dyn Fold> = Arc::new(Folder::new(Limits::default()));
    let mut b = Builder::new(folder.clone());
    let x = b.input("x", Type::fixed(DType::F32, &[1, 2]));
    b.set_origin(Origin::new("layer", "Op"));
    let weights = b.constant(Tensor::new(&[2, 2], vec![1f32, 2.0, 3.0, 4.0]).unwrap());
    let logits = b.matmul(x, weights).unwrap();
    b.set_origin(Origin::new("relu", "Op"));
    let active = b.unary(Unary::Relu, logits).unwrap();
    let graph = b.finish(vec![("logits".into(), logits), ("active".into(), active)]);

    let fused = tfport_passes::fuse(&graph, &folder).unwrap();
    assert_eq!(tfport_passes::idioms::leaky_relu(&fused, fused.outputs()[1].1), None);
    let expected = [
        "dense fired at `layer`",
        "activation missed at `relu`: the operand has another user",
        "behind_reshape missed at `relu`: no operand is reshaped",
        "leaky_relu missed at `relu`: wanted Select, but `relu` gives Relu",
    ];
    assert_eq!(*LINES.0.lock().unwrap(), expected);
}
