use std::fs;

use tfport_proto::tensorflow::TensorProto;
use tfport_proto::text;
use tfport_tensor::Tensor;

use super::*;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../testdata/checkpoint").join(name)
}

#[test]
fn assets_stay_inside_their_folder() {
    assert_eq!(asset_path(Path::new("m"), b"a/words.txt").unwrap(), Path::new("m/a/words.txt"));
    for name in ["../words.txt", "/words.txt", "a/../../words.txt", ""] {
        assert!(asset_path(Path::new("m"), name.as_bytes()).is_err(), "{name}");
    }
}

#[test]
fn literals_repeat_their_last_value() {
    let read = |text: &str| constant(&text::parse::<TensorProto>(text.as_bytes()).unwrap()).map(|c| c.load().unwrap());
    let three = "tensor_shape { dim { size: 3 } }";
    assert_eq!(read(&format!("dtype: DT_INT8 {three} int_val: [1, -2]")).unwrap(), Tensor::vector(vec![1i8, -2, -2]));
    assert_eq!(read("dtype: DT_HALF half_val: 15360").unwrap().to_f64s().unwrap(), [1.0]);
    let packed = read(&format!(r"dtype: DT_STRING {three} tensor_content: '\001\000\002abc'"));
    assert_eq!(packed.unwrap(), Tensor::strings(&[3], ["a", "", "bc"]).unwrap());
    assert!(read(&format!("dtype: DT_FLOAT {three} tensor_content: 'abcd'")).is_err());
    assert!(read("dtype: DT_FLOAT tensor_shape { dim { size: -1 } }").is_err());
}

#[test]
fn slices_in_several_shards_make_any_region() {
    let checkpoint = Checkpoint::open(fixture("sliced")).unwrap();
    assert_eq!(checkpoint.keys().collect::<Vec<_>>(), [&b"grid"[..], b"scale", b"words"]);
    let grid = |spec| checkpoint.read(b"grid", spec).unwrap().load().unwrap().to_i64s().unwrap();
    assert_eq!(grid(""), Vec::from_iter(0..300));
    assert_eq!(grid("100 3 69,2:1,2"), [208, 209, 211, 212]);
    assert_eq!(
        checkpoint.read(b"words", "").unwrap().load().unwrap(),
        Tensor::strings(&[3], ["a", "", "été"]).unwrap()
    );
    let scale = checkpoint.read(b"scale", "").unwrap();
    assert_eq!((scale.verify(), scale.load().unwrap()), (Ok(()), Tensor::scalar(0.5f32)));
}

#[test]
fn a_damaged_checkpoint_never_gives_other_values() {
    let read_all = |prefix: PathBuf| -> Result<Vec<Tensor>> {
        let checkpoint = Checkpoint::open(prefix)?;
        let load =
            |key: &str| checkpoint.read(key.as_bytes(), "").and_then(|c| Ok(c.verify().and_then(|()| c.load())?));
        ["grid", "scale", "words"].into_iter().map(load).collect()
    };
    let sound = read_all(fixture("sliced")).unwrap();
    let names = ["sliced.index", "sliced.data-00000-of-00002", "sliced.data-00001-of-00002"];
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..200 {
        let folder = tempfile::tempdir().unwrap();
        let victim = random.choice(names).unwrap();
        for name in names {
            let mut content = fs::read(fixture(name)).unwrap();
            let at = random.usize(..content.len());
            match (name == victim, random.bool()) {
                (true, true) => content.truncate(at),
                (true, false) => content[at] ^= 1 << random.u8(..8),
                (false, _) => {}
            }
            fs::write(folder.path().join(name), content).unwrap();
        }
        match read_all(folder.path().join("sliced")) {
            Ok(tensors) => assert_eq!(tensors, sound),
            Err(error) => assert!(error.to_string().contains(victim), "{error}"),
        }
    }
}
