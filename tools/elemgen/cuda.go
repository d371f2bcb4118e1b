package main

import (
	"bytes"
	"fmt"

	"github.com/allsum-go/allsum/internal/elem"
)

// cudaHeader returns the lists of types and operators from which move.cu makes its kernels.
func cudaHeader() ([]byte, error) {
	var b bytes.Buffer
	b.WriteString("enum {\n")
	for _, op := range elem.Ops {
		fmt.Fprintf(&b, "\t%s = %d,\n", identifier(op.String()), op)
	}
	b.WriteString("};\n")

	listOps := func(macro string, classes elem.Class) {
		fmt.Fprintf(&b, "\n// X(operator, method)\n#define %s(X)", macro)
		for _, op := range elem.Ops {
			if info := op.Info(); info.CUDA != "" && info.Classes&classes != 0 {
				fmt.Fprintf(&b, " \\\n\tX(%s, %s)", identifier(info.Name), info.CUDA)
			}
		}
		b.WriteString("\n")
	}
	listOps("INTEGER_OPS", elem.Signed|elem.Unsigned)
	listOps("FLOAT_OPS", elem.Float)

	b.WriteString("\n// X(name, struct)\n#define ELEMENT_TYPES(X)")
	for _, t := range elem.Types {
		if info := t.Info(); info.CUDA != "" {
			fmt.Fprintf(&b, " \\\n\tX(%s, %s)", info.Name, info.CUDA)
		}
	}
	b.WriteString("\n")
	return b.Bytes(), nil
}
