"""Lists the output arguments of each TensorFlow op that has several, for the parser.

    python testdata/op_outputs.py > crates/parser/src/flat/outputs.tsv

A function names a tensor by argument, and SavedModels omit the definitions of some ops that they use.
`name*attr` is an argument that holds as many tensors as the attribute counts or lists.
"""

import tensorflow as tf
from tensorflow.python.framework import op_def_registry


def main() -> None:
    for name in sorted(dir(tf.raw_ops)):
        op = op_def_registry.get(name)
        if op and len(op.output_arg) > 1:
            arguments = (f"{arg.name}*{arg.number_attr or arg.type_list_attr}".rstrip("*") for arg in op.output_arg)
            print(name, *arguments, sep="\t")


if __name__ == "__main__":
    main()
