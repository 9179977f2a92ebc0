use std::collections::{BTreeSet, HashMap};

use tfport_runtime::{ShardedTable, TableOptions, Tensor};

use crate::{assert_fails, longs};

fn options(empty: i64, shards: usize) -> TableOptions {
    TableOptions::new(Tensor::scalar(empty), Tensor::scalar(-1i64)).shards(shards)
}

fn distinct(tensor: &Tensor) -> Vec<i64> {
    tensor.to_i64s().unwrap().into_iter().collect::<BTreeSet<_>>().into_iter().collect()
}

#[test]
fn scalar_keys_are_found_in_any_number_of_shards() {
    for shards in [1, 3, 10] {
        let mut table = ShardedTable::new(options(0, shards)).unwrap();
        assert_eq!(table.size(), 0);
        table.insert(&longs(&[11, 12, 13]), &longs(&[0, 1, 2])).unwrap();
        assert_eq!(table.size(), 3);
        assert_eq!(table.lookup(&longs(&[11, 12, 14])).unwrap(), longs(&[0, 1, -1]));
    }
}

#[test]
fn vector_keys_give_vector_values() {
    for shards in [1, 3, 10] {
        let options = TableOptions::new(longs(&[0, 1]), Tensor::vector(vec![-0.1f32, 0.2]));
        let mut table = ShardedTable::new(options.shards(shards)).unwrap();
        let keys = |keys: [i64; 6]| Tensor::new(&[3, 2], keys.to_vec()).unwrap();
        let values = |values: [f32; 6]| Tensor::new(&[3, 2], values.to_vec()).unwrap();
        table.insert(&keys([11, 12, 13, 14, 15, 16]), &values([0.5, 0.6, 1.5, 1.6, 2.5, 2.6])).unwrap();
        assert_eq!(table.lookup(&keys([11, 12, 13, 14, 11, 14])).unwrap(), values([0.5, 0.6, 1.5, 1.6, -0.1, 0.2]));
        assert_fails(table.lookup(&keys([0, 2, 0, 1, 5, 5])), "key 0, 1 at position 1 is the table's empty key");
    }
}

#[test]
fn an_export_has_every_bucket_and_imports_again() {
    let mut table = ShardedTable::new(options(-2, 2).name("users")).unwrap();
    table.insert(&longs(&[10, 11, 12]), &longs(&[2, 3, 4])).unwrap();
    let shards = table.export_sharded().unwrap();
    assert_eq!([&shards[0].name, &shards[1].name], ["users-1-of-2", "users-2-of-2"]);
    assert_eq!(shards[0].keys.shape(), [131_072, 1]);
    assert_eq!([distinct(&shards[0].keys), distinct(&shards[1].keys)], [vec![-2, 10, 12], vec![-2, 11]]);
    assert_eq!([distinct(&shards[0].values), distinct(&shards[1].values)], [vec![0, 2, 4], vec![0, 3]]);

    let mut copy = ShardedTable::new(options(-2, 2)).unwrap();
    copy.import_sharded(&shards.into_iter().map(|shard| (shard.keys, shard.values)).collect::<Vec<_>>()).unwrap();
    assert_eq!((copy.size(), copy.lookup(&longs(&[12, 11, 9])).unwrap()), (3, longs(&[4, 3, -1])));
}

#[test]
fn colliding_keys_are_exported_along_the_probes_of_tensorflow() {
    let mut table = ShardedTable::new(options(0, 1).buckets(8)).unwrap();
    table.insert(&longs(&[1, 9, 17]), &longs(&[1, 2, 3])).unwrap();
    assert_eq!(table.export_sharded().unwrap()[0].keys.to_i64s().unwrap(), [0, 1, 9, 0, 17, 0, 0, 0]);
}

#[test]
fn the_lowest_key_goes_where_a_wrapping_abs_sends_it() {
    let mut table = ShardedTable::new(options(0, 3).buckets(2)).unwrap();
    table.insert(&longs(&[i64::MIN, -5]), &longs(&[1, 2])).unwrap();
    let keys: Vec<_> = table.export_sharded().unwrap().iter().map(|shard| distinct(&shard.keys)).collect();
    assert_eq!(keys, [vec![0], vec![i64::MIN, 0], vec![-5, 0]]);
}

#[test]
fn an_import_skips_deleted_buckets() {
    let mut table = ShardedTable::new(options(0, 1).deleted_key(Tensor::scalar(-9i64))).unwrap();
    table.import_sharded(&[(longs(&[0, -9, 4]), longs(&[0, 7, 8]))]).unwrap();
    assert_eq!(table.size(), 1);
    assert_fails(table.lookup(&longs(&[-9])), "deleted key");
}

#[test]
fn refused_arguments_change_nothing() {
    let mut table = ShardedTable::new(options(0, 2)).unwrap();
    table.insert(&longs(&[5]), &longs(&[1])).unwrap();
    assert_fails(table.insert(&longs(&[5, 0]), &longs(&[2, 3])), "empty key");
    assert_fails(table.insert(&longs(&[5]), &longs(&[2, 3])), "must be int64[1]");
    assert_fails(table.insert(&longs(&[5]), &Tensor::vector(vec![2f32])), "must be int64[1]");
    assert_fails(table.lookup(&Tensor::vector(vec![5i32])), "keys are int64");
    assert_fails(table.lookup(&Tensor::scalar(5i64)), "rank 1");
    assert_fails(table.lookup(&longs(&[5]).reshape(&[1, 1, 1]).unwrap()), "rank 1");
    assert_fails(table.import_sharded(&[(longs(&[2]), longs(&[1])), (longs(&[1]), longs(&[]))]), "do not fit");
    assert_eq!((table.size(), table.lookup(&longs(&[5, 2])).unwrap()), (1, longs(&[1, -1])));
    assert_fails(ShardedTable::new(options(0, 0)), "one shard");
    assert_fails(ShardedTable::new(options(0, 1).buckets(6)), "power of two");
}

#[test]
fn a_table_behaves_as_a_map() {
    let mut random = fastrand::Rng::with_seed(3);
    for shards in [1, 2, 7] {
        let (mut table, mut model) = (ShardedTable::new(options(i64::MAX, shards)).unwrap(), HashMap::new());
        for _ in 0..30 {
            let mut draw = |count| (0..count).map(|_| random.i64(-300..300) << 40).collect::<Vec<_>>();
            let (keys, values, wanted) = (draw(100), draw(100), draw(1500));
            table.insert(&longs(&keys), &longs(&values)).unwrap();
            model.extend(keys.into_iter().zip(values));
            let expected: Vec<_> = wanted.iter().map(|key| model.get(key).copied().unwrap_or(-1)).collect();
            assert_eq!((table.size(), table.lookup(&longs(&wanted)).unwrap()), (model.len(), longs(&expected)));
        }
    }
}

#[test]
fn strings_of_every_length_are_keys_and_values() {
    let strings = |shape: &[usize], items: &[Vec<u8>]| Tensor::strings(shape, items).unwrap();
    let words: Vec<_> = (0..80).map(|n| vec![n % 2; usize::from(n / 2) + 1]).collect();
    let mut numbers = ShardedTable::new(TableOptions::new(strings(&[], &[vec![]]), Tensor::scalar(-1i64))).unwrap();
    numbers.insert(&strings(&[70], &words[..70]), &Tensor::vector((0..70i64).collect())).unwrap();
    assert_eq!(numbers.lookup(&strings(&[80], &words)).unwrap(), Tensor::vector((0..70).chain([-1i64; 10]).collect()));

    let pair = strings(&[2], &[vec![], vec![]]);
    let mut pairs = ShardedTable::new(TableOptions::new(pair.clone(), pair)).unwrap();
    let rows = strings(&[40, 2], &words);
    pairs.insert(&rows, &rows).unwrap();
    assert_eq!(pairs.lookup(&rows).unwrap(), rows);
}
