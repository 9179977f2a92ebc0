use tfport_runtime::{RaggedTensor, Tensor};

use crate::{assert_fails, longs};

fn rows() -> RaggedTensor {
    RaggedTensor::new(vec![longs(&[0, 3, 3, 7, 9])], Tensor::vector((1..=9i64).collect())).unwrap()
}

#[test]
fn a_scalar_index_drops_the_outermost_dimension() {
    let row = rows().gather(&Tensor::scalar(2i32)).unwrap();
    assert_eq!((row.splits(), row.values()), (&[][..], &longs(&[4, 5, 6, 7])));
    assert_fails(row.gather(&longs(&[0])), "needs a ragged dimension");
}

#[test]
fn errors_say_what_is_wrong() {
    assert_fails(rows().gather(&Tensor::new(&[2, 1], vec![0, 7]).unwrap()), "indices[1,0] = 7 is not in [0, 4)");
    assert_fails(rows().gather(&Tensor::scalar(-1)), "indices = -1 is not in [0, 4)");
    assert_fails(rows().gather(&Tensor::scalar(1f32)), "float32");
    let new = |splits: &[&[i64]]| RaggedTensor::new(splits.iter().map(|level| longs(level)).collect(), longs(&[1, 2]));
    assert_fails(new(&[&[]]), "may not be empty");
    assert_fails(new(&[&[-1, 2]]), "non-negative");
    assert_fails(new(&[&[0, 2, 1]]), "sorted");
    assert_fails(new(&[&[0, 3]]), "points past values");
    assert_fails(new(&[&[0, 2], &[0, 2]]), "points past the next level");
    assert_fails(RaggedTensor::new(vec![longs(&[0])], Tensor::scalar(1)), "rank 1 or more");
}

#[derive(Debug, Clone, PartialEq)]
enum Tree {
    Leaf(Vec<Vec<u8>>),
    Rows(Vec<Tree>),
}

fn trees(ragged: &RaggedTensor) -> Vec<Tree> {
    let values = ragged.values();
    let leaf = |row: usize| Tree::Leaf((2 * row..2 * row + 2).map(|at| values.element_bytes(at).to_vec()).collect());
    ragged.splits().iter().rev().fold((0..values.shape()[0]).map(leaf).collect(), |inner: Vec<_>, splits| {
        splits
            .to_i64s()
            .unwrap()
            .windows(2)
            .map(|ends| Tree::Rows(inner[ends[0] as usize..ends[1] as usize].to_vec()))
            .collect()
    })
}

fn naive(rows: &[Tree], shape: &[usize], ids: &mut dyn Iterator<Item = i64>) -> Tree {
    match shape.split_first() {
        None => rows[ids.next().unwrap() as usize].clone(),
        Some((&size, rest)) => Tree::Rows((0..size).map(|_| naive(rows, rest, ids)).collect()),
    }
}

#[test]
fn gathering_equals_indexing_nested_lists() {
    let mut random = fastrand::Rng::with_seed(4);
    for round in 0..300 {
        let (mut count, mut splits) = (random.usize(1..6), Vec::new());
        for _ in 0..random.usize(1..4) {
            let mut points = vec![0];
            (0..count).for_each(|row| points.push(points[row] + random.i32(0..4)));
            count = points[count] as usize;
            splits.push(if round % 2 == 0 {
                Tensor::vector(points)
            } else {
                Tensor::vector(points.into_iter().map(i64::from).collect())
            });
        }
        let values = match round % 3 {
            0 => Tensor::strings(&[count, 2], (0..2 * count).map(|n| n.to_string())),
            _ => Tensor::new(&[count, 2], (0..2 * count as i16).collect()),
        };
        let ragged = RaggedTensor::new(splits, values.unwrap()).unwrap();
        let (rows, shape): (_, Vec<_>) =
            (trees(&ragged), (0..random.usize(0..5)).map(|_| random.usize(0..7)).collect());
        let ids: Vec<_> = (0..shape.iter().product()).map(|_: usize| random.i64(0..rows.len() as i64)).collect();
        let gathered = ragged.gather(&Tensor::new(&shape, ids.clone()).unwrap()).unwrap();
        assert_eq!(Tree::Rows(trees(&gathered)), naive(&rows, &shape, &mut ids.into_iter()), "round {round}");
    }
}
