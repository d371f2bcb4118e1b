package judge

import (
	"cmp"
	"fmt"
	"strings"
)

// The kinds of call between two ranks.
const (
	Send = "send"
	Recv = "recv"
)

// A Call is what one rank asked for. An empty field is not known, and agrees with any value.
type Call struct {
	Kind string // as torch.distributed names it, such as "all_reduce"
	Type string `json:",omitempty"` // such as "float32"
	// Count is the number of elements, if all ranks must give the same.
	Count int64  `json:",omitempty"`
	Shape string `json:",omitempty"` // such as "32 x 64", only for messages
	Op    string `json:",omitempty"` // such as "sum"
	Root  string `json:",omitempty"` // a rank's number
	Site  string `json:",omitempty"` // the user's line, such as "train.py:21"
}

// differs names the first thing that two ranks must agree on and do not, or returns "".
func (c Call) differs(other Call) string {
	switch {
	case conflict(c.Kind, other.Kind):
		return "collective"
	case conflict(c.Type, other.Type):
		return "element type"
	case conflict(c.Count, other.Count):
		return "size"
	case conflict(c.Op, other.Op):
		return "operator"
	case conflict(c.Root, other.Root):
		return "root"
	}
	return ""
}

func conflict[T comparable](a, b T) bool {
	var unknown T
	return a != b && a != unknown && b != unknown
}

// Or returns the call with its empty fields taken from another.
func (c Call) Or(other Call) Call {
	return Call{
		Kind: cmp.Or(c.Kind, other.Kind), Type: cmp.Or(c.Type, other.Type),
		Count: cmp.Or(c.Count, other.Count), Shape: cmp.Or(c.Shape, other.Shape),
		Op: cmp.Or(c.Op, other.Op), Root: cmp.Or(c.Root, other.Root), Site: cmp.Or(c.Site, other.Site),
	}
}

func (c Call) name() string { return cmp.Or(c.Kind, "collective") }

// describe writes the call under a name, as in "all_reduce #6 (1024 x float32, default group)".
func (c Call) describe(name string, more ...string) string {
	args := append(c.arguments(), more...)
	if len(args) == 0 {
		return name
	}
	return name + " (" + strings.Join(args, ", ") + ")"
}

// arguments lists what is known of the call's arguments, such as "1024 x float32" and "sum".
func (c Call) arguments() []string {
	var data []string
	switch {
	case c.Shape != "":
		data = append(data, c.Shape)
	case c.Count > 0:
		data = append(data, fmt.Sprint(c.Count))
	}
	var args []string
	switch {
	case c.Type != "":
		args = append(args, strings.Join(append(data, c.Type), " x "))
	case len(data) > 0:
		args = append(args, data[0]+" elements")
	}
	if c.Op != "" {
		args = append(args, c.Op)
	}
	if c.Root != "" {
		args = append(args, "root "+c.Root)
	}
	return args
}
