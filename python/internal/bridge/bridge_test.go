package bridge

import (
	"encoding/binary"
	"encoding/json"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/elem"
)

// alone returns the handle of a group of one rank.
func alone(t *testing.T) int64 {
	joining := Invoke(&Request{Function: "join", Data: []byte(`{"Size": 1}`)})
	var step joinStep
	reply := Invoke(&Request{Function: "continue_join", Handle: joining.Number, Data: []byte(`{}`)})
	if err := json.Unmarshal(reply.JSON, &step); err != nil || step.Joined == nil {
		t.Fatalf("%s: %v", reply.JSON, err)
	}
	t.Cleanup(func() { Invoke(&Request{Function: "close", Handle: step.Joined.Group.Handle}) })
	return step.Joined.Group.Handle
}

// sumOf returns the data of a request for an all-reduce of two elements.
func sumOf(t *testing.T, typ elem.Type, onGPU int64) (data []byte, buffers *[4]float32) {
	// Like Python's memory, this is not Go's.
	memory, err := unix.Mmap(-1, 0, 16, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		t.Fatal(err)
	}
	buffers = (*[4]float32)(unsafe.Pointer(&memory[0]))
	*buffers = [4]float32{0, 0, 3, 4}
	dst := int64(uintptr(unsafe.Pointer(buffers)))
	data, err = binary.Append(nil, binary.NativeEndian, []int64{
		0, 0, onGPU, int64(coll.AllReduce), int64(typ), int64(elem.Sum), 0, 0, dst, 2, dst + 8, 2, 0, 0,
	})
	if err != nil {
		t.Fatal(err)
	}
	return data, buffers
}

func TestRepeatedCallAllocatesNothing(t *testing.T) {
	group := alone(t)
	data, buffers := sumOf(t, elem.Float32, 0)
	interrupt, noTimeout := func() error { return nil }, make([]byte, 8)
	allocations := testing.AllocsPerRun(100, func() {
		Invoke(&Request{Function: "do", Handle: group, Data: data, Interrupt: interrupt})
		work := Invoke(&Request{Function: "start", Handle: group, Data: data, Interrupt: interrupt}).Number
		Invoke(&Request{Function: "wait", Handle: work, Data: noTimeout, Interrupt: interrupt})
		Invoke(&Request{Function: "release", Handle: work})
	})
	if allocations > 0 || *buffers != [4]float32{3, 4, 3, 4} {
		t.Errorf("%v allocations, and the result %v", allocations, *buffers)
	}
}

// Without these refusals, the one would find no kernel, and the other would move no data.
func TestRefusals(t *testing.T) {
	group := alone(t)
	eightBits, _ := sumOf(t, elem.Float8E4M3, 0)
	onGPU, _ := sumOf(t, elem.Float32, 1)
	for want, data := range map[string][]byte{"cannot be reduced": eightBits, "a GPU that the group shares": onGPU} {
		var f failure
		reply := Invoke(&Request{Function: "do", Handle: group, Data: data})
		if json.Unmarshal(reply.JSON, &f) != nil || !f.Refused || !strings.Contains(f.Message, want) {
			t.Errorf("got %s, want %q", reply.JSON, want)
		}
	}
}
