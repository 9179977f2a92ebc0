use tfport_runtime::{Channel, Feature, FixedEmbeddings, Slot, Tensor};

use crate::assert_fails;

const TRIMMED: &str = "tagger/fixed_embedding_matrix_0/trimmed";

fn matrix(rows: usize) -> Tensor {
    Tensor::new(&[rows, 3], (0..3 * rows).map(|n| n as f32).collect()).unwrap()
}

fn channels() -> [Channel; 2] {
    [Channel::embedded("words", 4, 5, 3), Channel::ids("labels", 1)]
}

fn only(name: &'static str, matrix: &Tensor) -> impl FnMut(&str) -> Option<Tensor> {
    move |wanted| (wanted == name).then(|| matrix.clone())
}

fn label(id: i64) -> [Feature; 1] {
    [Feature::new(0, id, 1.0)]
}

#[test]
fn slots_borrow_rows_share_zeros_and_reuse_their_sums() {
    let matrix = matrix(5);
    let mut tagger = FixedEmbeddings::new("tagger", &channels(), only(TRIMMED, &matrix)).unwrap();
    assert_eq!(tagger.slots(), 5);
    let mut addresses = |weight: f32| {
        let slots = tagger.embed(&[&[Feature::new(3, 1, weight), Feature::new(1, 2, 1.0)], &label(9)]).unwrap();
        assert_eq!(slots.get(3), Some(Slot::Embedding(&[3.0 * weight, 4.0 * weight, 5.0 * weight])));
        assert_eq!(
            [slots.get(0), slots.get(4), slots.get(5)],
            [Some(Slot::Embedding(&[0.0; 3])), Some(Slot::Id(9)), None]
        );
        slots
            .iter()
            .filter_map(|slot| if let Slot::Embedding(row) = slot { Some(row.as_ptr()) } else { None })
            .collect::<Vec<_>>()
    };
    let first = addresses(2.0);
    assert_eq!((first[0], first[1]), (first[2], matrix.as_slice::<f32>().unwrap()[6..].as_ptr()));
    assert_eq!(first, addresses(3.0));
}

#[test]
fn a_training_checkpoint_loses_its_spare_row() {
    let mut tagger =
        FixedEmbeddings::new("tagger", &channels(), only("tagger/fixed_embedding_matrix_0", &matrix(6))).unwrap();
    assert!(tagger.embed(&[&label(4), &label(0)]).is_ok());
    assert_fails(tagger.embed(&[&label(5), &label(0)]), "id 5 in slot 0 is not in [0, 5)");
}

#[test]
fn a_failed_reconfiguration_leaves_the_old_one() {
    let mut tagger = FixedEmbeddings::new("tagger", &channels(), only(TRIMMED, &matrix(5))).unwrap();
    assert_fails(
        tagger.reconfigure("tagger", &channels(), only(TRIMMED, &matrix(6))),
        "float32[5, 3], but it is float32[6, 3]",
    );
    assert_fails(tagger.reconfigure("tagger", &[Channel::embedded("w", 1, 5, 2)], only(TRIMMED, &matrix(5))), "[5, 2]");
    assert_fails(tagger.reconfigure("tagger", &channels(), |_| None), "has no matrix");
    assert_fails(tagger.reconfigure("tagger", &[Channel::ids("labels", 0)], |_| None), "from 1 to");
    assert_eq!(tagger.embed(&[&label(1), &label(2)]).unwrap().get(0), Some(Slot::Embedding(&[3.0, 4.0, 5.0])));
    tagger.reconfigure("parser", &[Channel::ids("labels", 2)], |_| None).unwrap();
    assert_eq!(tagger.slots(), 2);
}

#[test]
fn errors_name_the_component_the_channel_and_the_slot() {
    let mut tagger = FixedEmbeddings::new("tagger", &channels(), only(TRIMMED, &matrix(5))).unwrap();
    let cases: [(&[Feature], &str); 7] = [
        (&label(-1), "id -1 in slot 0 is not in"),
        (&label(1 << 31), "id 2147483648 in slot 0 is not in"),
        (&[Feature::new(0, 1, 0.5)], "the weight in slot 0 must be 1"),
        (&[label(1)[0], label(2)[0]], "slot 0 has two ids"),
        (&[], "slot 0 has no id"),
        (&[Feature::new(1, 1, 1.0)], "slot 1 is not in [0, 1)"),
        (&[Feature::new(-1, 1, 1.0)], "slot -1 is not in [0, 1)"),
    ];
    for (labels, problem) in cases {
        assert_fails(tagger.embed(&[&[], labels]), &format!("channel `labels` of component `tagger`: {problem}"));
    }
    assert_fails(tagger.embed(&[&[]]), "has 2 channels");
}

#[test]
fn slots_equal_naive_sums() {
    let mut random = fastrand::Rng::with_seed(5);
    let mut tagger = FixedEmbeddings::new("tagger", &channels(), only(TRIMMED, &matrix(5))).unwrap();
    for round in 0..200 {
        let mut sums = [[0f32; 3]; 4];
        let draw = |_| {
            let (slot, id, weight) = (random.usize(0..4), random.u8(0..5), f32::from(random.i8(-1..3)));
            (0..3).for_each(|k| sums[slot][usize::from(k)] += weight * f32::from(3 * id + k));
            Feature::new(slot as i64, id.into(), weight)
        };
        let words: Vec<_> = (0..round % 50).map(draw).collect();
        let slots = tagger.embed(&[&words, &label(0)]).unwrap();
        assert!(slots.iter().take(4).eq(sums.iter().map(|sum| Slot::Embedding(sum))));
    }
}
