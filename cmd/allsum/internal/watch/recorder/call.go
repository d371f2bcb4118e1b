package recorder

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/judge"
)

// kinds has torch.distributed's name for each of the recorder's, without case and
// underscores. The first match of a prefix wins.
var kinds = []struct{ prefix, kind string }{
	{"allreducebarrier", "barrier"}, {"barrier", "barrier"},
	{"allreduce", "all_reduce"}, {"sparseallreduce", "all_reduce"},
	{"allgather", "all_gather"}, {"reducescatter", "reduce_scatter"}, {"alltoall", "all_to_all"},
	{"broadcast", "broadcast"}, {"reduce", "reduce"}, {"gather", "gather"}, {"scatter", "scatter"},
	{"send", judge.Send}, {"recv", judge.Recv},
}

// Kind returns torch.distributed's name for a call that the recorder or a log names.
// It returns "" for a batch of calls, and for a name that it does not know.
func Kind(name string) string {
	plain := strings.ReplaceAll(strings.ToLower(name[strings.IndexByte(name, ':')+1:]), "_", "")
	for _, k := range kinds {
		if strings.HasPrefix(plain, k.prefix) {
			return k.kind
		}
	}
	return ""
}

// EqualSizes reports whether all ranks must give a call of this kind an input of the same size.
func EqualSizes(kind string) bool {
	return slices.Contains([]string{"all_reduce", "broadcast", "reduce", "all_gather", "reduce_scatter"}, kind)
}

// typeNames has Python's name for each element type whose name in C++ differs by more than case.
var typeNames = map[string]string{
	"Float": "float32", "Double": "float64", "Half": "float16",
	"Byte": "uint8", "Char": "int8", "Short": "int16", "Int": "int32", "Long": "int64",
	"ComplexFloat": "complex64", "ComplexDouble": "complex128", "ComplexHalf": "complex32",
}

// Shape returns the number of elements of a tensor with these sizes, and the sizes as text.
func Shape(sizes []int64) (count int64, text string) {
	count = 1
	var parts []string
	for _, size := range sizes {
		count *= size
		parts = append(parts, fmt.Sprint(size))
	}
	return count, cmp.Or(strings.Join(parts, " x "), "1")
}

// call returns what the entry says about the call's arguments.
func (e *Entry) call() judge.Call {
	c := judge.Call{Kind: Kind(e.Name), Site: e.stack().Site()}
	if c.Kind == "barrier" {
		return c
	}
	sizes, types := e.InputSizes, e.InputTypes
	if c.Kind == "scatter" { // only the root has an input
		sizes, types = e.OutputSizes, e.OutputTypes
	}
	var total int64
	for _, tensor := range sizes {
		var count int64
		count, c.Shape = Shape(tensor)
		total += count
	}
	if len(sizes) > 1 {
		c.Shape = fmt.Sprint(total)
	}
	if len(types) > 0 && total > 0 { // a rank with nothing to give may pass any type
		c.Type = cmp.Or(typeNames[types[0]], strings.ToLower(types[0]))
	}
	if EqualSizes(c.Kind) || e.P2P {
		c.Count = total
	}
	if c.Kind == "scatter" && c.Type == "unknown_scalar" {
		return judge.Call{Kind: c.Kind, Site: c.Site}
	}
	return c
}

func (e *Entry) stack() (stack judge.Thread) {
	for _, f := range e.Frames {
		stack = append(stack, judge.Frame{File: f.Filename, Line: int(f.Line), Function: f.Name})
	}
	return stack
}

// peer returns the other rank of a send or a receive, by its number within the group.
func (e *Entry) peer() (peer int, ok bool) {
	_, err := fmt.Sscan(e.Name[strings.LastIndexAny(e.Name, "->")+1:], &peer)
	return peer, err == nil
}

func (e *Entry) backend() string {
	backend, _, _ := strings.Cut(e.Name, ":")
	return backend
}

func (e *Entry) ended() bool { return e.State == "completed" || e.Retired }
