//! A model on the executor that it is given.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tfport::{Executor, Feed, Model, OneThread, Options, Pool, Tensor};

const GRAPH: &str = "
    node { name: 'x' op: 'Placeholder' attr { key: 'dtype' value { type: DT_FLOAT } }
           attr { key: 'shape' value { shape { dim { size: -1 } dim { size: -1 } } } } }
    node { name: 'y' op: 'MatMul' input: ['x', 'x'] }";

/// A host with threads of its own, which counts the steps that it is given.
#[derive(Debug, Default)]
struct Host(AtomicUsize);

impl Executor for Host {
    fn threads(&self) -> usize {
        3
    }

    fn run(&self, threads: usize, work: &(dyn Fn(usize) + Sync)) {
        self.0.fetch_add(1, Ordering::Relaxed);
        std::thread::scope(|scope| (0..threads).for_each(|thread| drop(scope.spawn(move || work(thread)))));
    }
}

fn square(executor: Arc<dyn Executor>, side: usize) -> Tensor {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("square.pbtxt");
    std::fs::write(&path, GRAPH).unwrap();
    let x = Tensor::new(&[side, side], (0..side * side).map(|index| (index % 7) as f32).collect()).unwrap();
    let model = Model::load_with(path, &Options::new().executor(executor)).unwrap();
    model.session().run(&Feed::from_iter([("x", x)])).unwrap().get("y").unwrap().clone()
}

#[test]
fn a_host_gets_only_the_large_steps_and_the_answers_are_the_same() {
    let host = Arc::new(Host::default());
    square(host.clone(), 4);
    assert_eq!(host.0.load(Ordering::Relaxed), 0);
    let alone = square(Arc::new(OneThread), 200);
    assert_eq!(square(host.clone(), 200), alone);
    assert!(host.0.load(Ordering::Relaxed) > 0);
    assert_eq!(square(Arc::new(Pool::new(4)), 200), alone);
}
