use std::sync::Arc;

use tfport_ir::op::Binary;
use tfport_ir::{Builder, Dim, Op, Origin, Result, Shard, Table, TableSpec, Type, Value};
use tfport_runtime::{Folder, Limits, Plan, Profile, Session, Tensor};
use tfport_tensor::{Constant, DType};

use crate::{assert_fails, longs};

/// A plan whose one input is an int64 vector called `x`.
fn plan(limits: Limits, build: impl FnOnce(&mut Builder, Value) -> Result<Value>) -> Arc<Plan> {
    let mut builder = Builder::new(Arc::new(Folder::new(limits)));
    let x = builder.input("x", Type::tensor(DType::I64, [Dim::fresh()]));
    builder.set_origin(Origin::new("layer", "Op"));
    let y = build(&mut builder, x).unwrap();
    Plan::new(&builder.finish(vec![("y".into(), y)]), limits).unwrap().into()
}

fn run(session: &mut Session, x: &[i64]) -> Result<Vec<i64>> {
    Ok(session.run(&[longs(x)])?[0].to_i64s()?)
}

/// Stores each number below `x[0]` in a list.
fn counting_loop(b: &mut Builder, x: Value) -> Result<Value> {
    let (end, zero) = (b.element(x, 0)?, b.int(0));
    let list = b.emit(Op::ListReserve(DType::I64), &[zero])?;
    let results = b.while_loop(&[zero, list], &mut |b, carried| b.less(carried[0], end), &mut |b, carried| {
        let list = b.emit(Op::ListSet { grow: true }, &[carried[1], carried[0], carried[0]])?;
        Ok(vec![b.with_number(Binary::Add, carried[0], 1)?, list])
    })?;
    b.emit(Op::ListStack, &[results[1]])
}

#[test]
fn a_loop_may_reach_its_limit_but_not_pass_it() {
    let mut session = Session::new(plan(Limits { iterations: 20_000, ..Limits::default() }, counting_loop));
    assert_fails(run(&mut session, &[20_001]), "limit of 20000 iterations");
    assert!(run(&mut session, &[20_000]).unwrap().into_iter().eq(0..20_000));
}

#[test]
fn a_profile_counts_the_steps_inside_loops() {
    let (mut session, mut profile) = (Session::new(plan(Limits::default(), counting_loop)), Profile::default());
    (0..2).for_each(|_| drop(session.run_profiled(&[longs(&[5])], &mut profile).unwrap()));
    let calls = |name: &str| profile.steps().into_iter().find(|step| step.primitive == name).unwrap().calls;
    assert_eq!([calls("While"), calls("ListSet"), calls("Less")], [2, 10, 12]);
}

#[test]
fn the_memory_limit_is_checked_before_allocating_and_spares_kept_outputs() {
    let range = |b: &mut Builder, x| b.element(x, 0).and_then(|count| b.iota(count));
    let mut session = Session::new(plan(Limits { memory: 1 << 20, ..Limits::default() }, range));
    assert_fails(run(&mut session, &[1 << 50]), "Options::memory_limit");
    assert_fails(run(&mut session, &[i64::MAX]), "Options::memory_limit");
    let kept: Vec<_> = (0..4).map(|n| session.run(&[longs(&[100_000 + n])]).unwrap()).collect();
    assert!(kept.iter().zip(0..).all(|(outputs, n)| outputs[0].to_i64s().unwrap().into_iter().eq(0..100_000 + n)));
}

#[test]
fn an_error_names_the_node_and_the_way_out() {
    let mut session = Session::new(plan(Limits::default(), |b, x| {
        let parts = [longs(&[10, 12]), longs(&[11])].map(Constant::from);
        let table = b.constant(Constant::interleaved(&parts)?);
        b.gather(table, x, 0)
    }));
    assert_eq!(
        run(&mut session, &[0, 3]).unwrap_err().to_string(),
        "id 3 at position 1 is outside a table of 3 rows\n  node: layer (Op)\n  help: this table accepts ids 0 to 2"
    );
    assert_eq!(run(&mut session, &[2, 1, 0]).unwrap(), [12, 11, 10]);
    assert_fails(session.run(&[Tensor::scalar(1i64)]), "was given int64[]");
}

fn table(b: &mut Builder, keys: &[i64], values: &[i64]) -> Result<Value> {
    let spec =
        TableSpec { key: DType::I64, key_shape: vec![], value: DType::I64, value_shape: vec![], reserved: vec![] };
    let shard = Shard { keys: longs(keys).into(), values: longs(values).into() };
    b.emit(Op::Table(Table::new(Origin::new("vocabulary", "Table"), spec.into(), vec![shard], true)?.into()), &[])
}

#[test]
fn a_key_with_two_values_is_blamed_on_its_table() {
    let lookup = |b: &mut Builder, x| {
        let operands = [table(b, &[5, 6, 5], &[1, 2, 3])?, x, b.int(0)];
        b.emit(Op::TableLookup, &operands)
    };
    assert_fails(run(&mut Session::new(plan(Limits::default(), lookup)), &[6]), "values for key 5\n  node: vocabulary");
}

#[test]
fn only_a_run_that_succeeds_changes_its_own_session() {
    // Inserts `x`, removes 1, fails on a 0, and gives the size before and after.
    let plan = plan(Limits::default(), |b, x| {
        let (initial, one) = (table(b, &[1, 2], &[1, 2])?, b.int_vector(&[1]));
        let old = b.emit(Op::State(0), &[initial])?;
        let new = b.emit(Op::TableInsert, &[old, x, x])?;
        let new = b.emit(Op::TableRemove, &[new, one])?;
        b.emit_many(Op::Commit(0), &[new])?;
        let sizes = [b.emit(Op::TableSize, &[old])?, b.emit(Op::TableSize, &[new])?, b.div(x, x)?];
        b.shape_from(&sizes)
    });
    let mut session = Session::new(plan.clone());
    assert_eq!(run(&mut session, &[7, 8]).unwrap()[..2], [2, 3]);
    assert_fails(run(&mut session, &[9, 0]), "division by zero");
    assert_eq!(run(&mut session, &[8, 5]).unwrap()[..2], [3, 4]);
    assert_eq!(run(&mut Session::new(plan), &[]).unwrap(), [2, 1]);
}

#[test]
fn a_long_chain_of_large_constants_needs_no_deep_recursion() {
    let plan = plan(Limits::default(), |b, x| {
        let ones = b.constant(Constant::splat(&[20_000], Tensor::scalar(1i64))?);
        let sum = (0..100).try_fold(ones, |sum, _| b.add(sum, ones))?;
        b.gather(sum, x, 0)
    });
    assert_eq!(run(&mut Session::new(plan), &[3]).unwrap(), [101]);
}

#[test]
fn a_residual_is_added_inside_its_product() {
    let plan = plan(Limits::default(), |b, x| {
        let x = b.cast(x, DType::F32).and_then(|x| b.reshape_to(x, &[-1, 2]))?;
        let operands = [
            x,
            b.constant(Tensor::new(&[2, 2], vec![0f32, 1.0, 1.0, 0.0])?),
            b.constant(Tensor::vector(vec![10f32, -10.0])),
        ];
        let sum = b.emit(Op::Dense { activation: None }, &operands).and_then(|y| b.add(y, x))?;
        b.unary(tfport_ir::op::Unary::Relu, sum)
    });
    let mut profile = Profile::default();
    let outputs = Session::new(plan).run_profiled(&[longs(&[1, 2, 30, 40])], &mut profile).unwrap();
    assert_eq!(outputs[0].as_slice::<f32>().unwrap(), [13.0, 0.0, 80.0, 60.0]);
    assert!(profile.steps().iter().map(|step| &step.primitive).eq(["Cast", "Reshape", "Dense"]));
}
