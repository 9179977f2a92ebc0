use std::borrow::Cow;

use tfport_ordered_type::{CellType, Dimension, Error, OrderedType, verify_outputs};

fn parsed(text: &str) -> OrderedType {
    text.parse().unwrap()
}

#[test]
fn names_sort_as_strings() {
    assert_eq!(OrderedType::from_shape(&[1; 12]).unwrap().dimension_map(), [0, 1, 4, 5, 6, 7, 8, 9, 10, 11, 2, 3]);
    assert_eq!(OrderedType::from_shape_with_prefix(&[-1, 2], "x").unwrap(), parsed("tensor(x0[],x1[2])"));
    assert!(matches!(OrderedType::from_shape(&[-2]), Err(Error::BadSize { .. })));
}

#[test]
fn dimensions_must_agree_with_their_shape() {
    let build = |shape: &[i64], text| OrderedType::for_shape(shape, parsed(text).dimensions().to_vec());
    assert!(build(&[-1, 3], "tensor(b[],a[3])").is_ok());
    for text in ["tensor(b[2],a[3])", "tensor(b[],a[4])", "tensor(b[],a[])", "tensor(b{},a[3])"] {
        assert!(matches!(build(&[-1, 3], text), Err(Error::WrongDimension { .. })), "{text}");
    }
    assert!(matches!(build(&[3], "tensor(a[3],b[3])"), Err(Error::WrongRank { .. })));
    assert!(matches!(build(&[3, 3], "tensor(a[3])"), Err(Error::WrongRank { .. })));
    let twice = [Dimension::indexed("a", 3), Dimension::indexed("a", 3)];
    assert_eq!(OrderedType::for_shape(&[3, 3], twice), Err(Error::RepeatedName("a".into())));
}

#[test]
fn direct_indices_are_checked() {
    let matrix = parsed("tensor(b[2],a[3])");
    assert_eq!([0, 1, 2, 3, 4, 5].map(|index| matrix.to_vespa_index(index).unwrap()), [0, 2, 4, 1, 3, 5]);
    assert!(matches!(matrix.to_vespa_index(6), Err(Error::IndexOutOfRange { .. })));
    assert_eq!(parsed("tensor()").to_vespa_index(0), Ok(0));
    assert_eq!(parsed("tensor(b[],a[3])").to_vespa_index(0), Err(Error::UnknownSize("b".into())));
    assert_eq!(parsed("tensor(b[4000000],a[5000000])").to_vespa_index(4_999_999), Ok(4_999_999 * 4_000_000));
    assert_eq!(parsed("tensor(b[4294967296],a[4294967296])").to_vespa_index(0), Err(Error::TooLarge));
}

#[test]
fn remapping_is_free_when_the_orders_agree() {
    assert!(matches!(parsed("tensor(a[2],z[1],b[2])").remap(&[1, 2, 3, 4]), Ok(Cow::Borrowed(_))));
    assert!(matches!(parsed("tensor(b[0],a[2])").remap::<u8>(&[]), Ok(Cow::Borrowed(_))));
    assert!(matches!(parsed("tensor(b[2],a[2])").remap(&[1]), Err(Error::WrongLength { .. })));
}

#[test]
fn renaming_keeps_kinds_and_refuses_clashes() {
    let mixed = parsed("tensor<float>(a[2],b[],k{})");
    assert_eq!(mixed.rename(&[("a", "k"), ("k", "a"), ("x", "y")]).unwrap().to_string(), "tensor<float>(k[2],b[],a{})");
    assert_eq!(mixed.rename(&[("a", "b")]), Err(Error::RepeatedName("b".into())));
    assert_eq!(mixed.rename(&[("a", "1")]), Err(Error::BadName("1".into())));
}

#[test]
fn equality_is_of_dimensions_in_order() {
    assert_eq!(parsed("tensor(a[2],b[3])"), parsed("tensor<float>(a[2],b[3])"));
    assert_ne!(parsed("tensor(a[2],b[3])"), parsed("tensor(b[3],a[2])"));
    assert_ne!(parsed("tensor(a[2])"), parsed("tensor(a[2],b[1])"));
}

#[test]
fn text_round_trips() {
    for text in ["tensor()", "tensor<float>(d0[],d1[784],k{})", "tensor<int8>(z[1],a{})"] {
        assert_eq!(parsed(text).to_string(), text);
    }
    assert_eq!(parsed(" tensor < bfloat16 > ( x [ 3 ] , k { } ) ").cell_type(), CellType::BFloat16);
    for bad in
        ["", "tensor", "tensor(x)", "tensor(x[-1])", "tensor(x[+1])", "tensor<long>()", "tensor(x[1],)", "tensor([1])"]
    {
        assert!(bad.parse::<OrderedType>().is_err(), "{bad}");
    }
}

#[test]
fn every_output_is_verified() {
    let outputs = [parsed("tensor(a[],b[3])"), parsed("tensor(a[2])"), parsed("tensor(a[2])")];
    assert_eq!(verify_outputs("n", &outputs, &[]), []);
    assert_eq!(verify_outputs("n", &outputs, &[Some(vec![7, -1]), None, Some(vec![2])]), []);
    let errors = verify_outputs("n", &outputs, &[None, Some(vec![]), Some(vec![5])]);
    assert!(matches!(errors[0], Error::RecordedRank { output: 1, actual: 1, recorded: 0, .. }));
    assert!(matches!(errors[1], Error::RecordedSize { output: 2, axis: 0, actual: 2, recorded: 5, .. }));
}

/// For each cell in Vespa's order, its TensorFlow index, found by sorting the coordinates.
fn naive_transpose(ordered: &OrderedType) -> Vec<u64> {
    let mut cells: Vec<u64> = (0..ordered.cell_count().unwrap()).collect();
    cells.sort_by_cached_key(|&index| {
        let mut rest = index;
        let mut address = std::collections::BTreeMap::new();
        for dimension in ordered.dimensions().iter().rev() {
            address.insert(dimension.name(), rest % dimension.size().unwrap());
            rest /= dimension.size().unwrap();
        }
        address.into_values().collect::<Vec<_>>()
    });
    cells
}

#[test]
fn remapping_is_a_bijection_and_a_transpose() {
    let mut random = fastrand::Rng::with_seed(4);
    for _ in 0..200 {
        let rank = random.usize(..14);
        let mut names: Vec<_> = (0..rank).collect();
        if random.bool() {
            random.shuffle(&mut names);
        }
        let largest = [40, 40, 40, 9, 5, 4].get(rank).copied().unwrap_or(2);
        let dimensions = names.iter().map(|name| Dimension::indexed(format!("d{name}"), random.u64(1..=largest)));
        let ordered = OrderedType::new(dimensions).unwrap();
        let (cells, expected): (Vec<u64>, _) =
            ((0..ordered.cell_count().unwrap()).collect(), naive_transpose(&ordered));
        assert_eq!(*ordered.remap(&cells).unwrap(), expected, "{ordered}");
        for (vespa, &tensorflow) in (0..).zip(&expected) {
            assert_eq!(ordered.to_vespa_index(tensorflow), Ok(vespa));
            assert_eq!(ordered.to_tensorflow_index(vespa), Ok(tensorflow));
        }
    }
}

#[test]
fn pieces_make_up_the_whole() {
    for text in ["tensor(b[701],a[803])", "tensor(b[600001],a[2])", "tensor(b[3],a[200001])", "tensor(a[9],b[70000])"] {
        let ordered = parsed(text);
        let cells: Vec<u64> = (0..ordered.cell_count().unwrap()).collect();
        let pieces: Vec<_> = ordered.remap_in_pieces(&cells).unwrap().collect();
        assert!(pieces.len() > 1);
        assert!(pieces.concat() == *ordered.remap(&cells).unwrap(), "{text}");
    }
}
