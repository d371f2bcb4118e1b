package store

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"slices"
)

// An opcode is the first byte of a request.
type opcode byte

const (
	opValidate opcode = iota
	opSet
	opCompareSet
	opGet
	opAdd
	opCheck
	opWait
	opNumKeys
	opDelete
	opAppend
	opMultiGet
	opMultiSet
	opCancelWait
	opPing
	opQueuePush
	opQueuePop
	opQueueLen
	opListKeys
	opBarrier
)

// magic is the word of the opValidate that opens every connection.
const magic = 0x3C85F7CE

// The one-byte replies.
const (
	replyReady    = 0 // to opCheck, opWait and opBarrier
	replyMissing  = 1 // to opCheck
	replyCanceled = 1 // to opCancelWait
)

// A layout lists the fields of a request, in their order on the wire.
type layout struct {
	list   bool // a count, and then that many times the key and its values
	key    bool
	values int
	number bool // 64 bits
	word   bool // 32 bits
}

var layouts = [...]layout{
	opValidate:   {word: true},
	opSet:        {key: true, values: 1},
	opCompareSet: {key: true, values: 2},
	opGet:        {key: true},
	opAdd:        {key: true, number: true},
	opCheck:      {list: true, key: true},
	opWait:       {list: true, key: true},
	opNumKeys:    {},
	opDelete:     {key: true},
	opAppend:     {key: true, values: 1},
	opMultiGet:   {list: true, key: true},
	opMultiSet:   {list: true, key: true, values: 1},
	opCancelWait: {},
	opPing:       {word: true},
	opQueuePush:  {key: true, values: 1},
	opQueuePop:   {key: true},
	opQueueLen:   {key: true},
	opListKeys:   {},
	opBarrier:    {key: true, number: true},
}

// A request holds the fields that its opcode's layout lists.
type request struct {
	op     opcode
	keys   []string
	values [][]byte
	number int64
	word   uint32
}

// PyTorch sends integers in the host's byte order. That is little-endian on all its
// platforms but s390x.
var order = binary.LittleEndian

func appendNumber(b []byte, n int64) []byte { return order.AppendUint64(b, uint64(n)) }

func appendBlob[B string | []byte](b []byte, blob B) []byte {
	return append(appendNumber(b, int64(len(blob))), blob...)
}

// encode returns the requests as they go on the wire.
func encode(requests ...request) []byte {
	var b []byte
	for _, r := range requests {
		l := layouts[r.op]
		b = append(b, byte(r.op))
		if l.list {
			b = appendNumber(b, int64(len(r.keys)))
		}
		for i, key := range r.keys {
			b = appendBlob(b, key)
			for _, value := range r.values[i*l.values : (i+1)*l.values] {
				b = appendBlob(b, value)
			}
		}
		if l.number {
			b = appendNumber(b, r.number)
		}
		if l.word {
			b = order.AppendUint32(b, r.word)
		}
	}
	return b
}

// checkLimits returns an error if a server would refuse r for its size.
func (r request) checkLimits() error {
	if len(r.keys) > MaxRequestKeys {
		return tooLarge("a key count", uint64(len(r.keys)), MaxRequestKeys)
	}
	var total uint64
	for _, key := range r.keys {
		if len(key) > MaxKeyLen {
			return tooLarge("a key length", uint64(len(key)), MaxKeyLen)
		}
		total += uint64(len(key))
	}
	for _, value := range r.values {
		if len(value) > MaxValueLen {
			return tooLarge("a value length", uint64(len(value)), MaxValueLen)
		}
		total += uint64(len(value))
	}
	if total > MaxRequestLen {
		return tooLarge("a request length", total, MaxRequestLen)
	}
	return nil
}

func tooLarge(what string, n uint64, limit int) error {
	return fmt.Errorf("%s of %d is %w: the limit is %d", what, n, ErrTooLarge, limit)
}

// A decoder reads the fields of one request or reply. After an error, which
// stays in err, it reads nothing more and returns zero values.
type decoder struct {
	r      *bufio.Reader
	budget int // how many more bytes of keys and values are allowed
	memory *quota
	err    error
}

func (d *decoder) fail(err error) {
	if d.err == nil {
		d.err = err
	}
}

func (d *decoder) read(b []byte) []byte {
	if d.err == nil {
		_, d.err = io.ReadFull(d.r, b)
	}
	if d.err != nil {
		clear(b)
	}
	return b
}

func (d *decoder) byte() byte    { return d.read(make([]byte, 1))[0] }
func (d *decoder) word() uint32  { return order.Uint32(d.read(make([]byte, 4))) }
func (d *decoder) number() int64 { return int64(order.Uint64(d.read(make([]byte, 8)))) }

// status reads a one-byte reply.
func (d *decoder) status() byte {
	b := d.byte()
	if b > 1 {
		d.fail(fmt.Errorf("unexpected reply %#02x", b))
	}
	return b
}

// count reads a number from 0 to limit.
func (d *decoder) count(what string, limit int) int {
	n := uint64(d.number())
	if n > uint64(limit) {
		d.fail(tooLarge(what, n, limit))
		return 0
	}
	return int(n)
}

func (d *decoder) key() string   { return string(d.blob("a key length", MaxKeyLen)) }
func (d *decoder) value() []byte { return d.blob("a value length", MaxValueLen) }

// blob reads a length and that many bytes. It allocates as the bytes arrive, so that a
// peer that only sends a large length costs little memory.
func (d *decoder) blob(what string, limit int) []byte {
	const firstStep = 16 << 10
	n := d.count(what, min(limit, d.budget))
	d.budget -= n
	b := []byte{}
	for len(b) < n && d.err == nil {
		have := len(b)
		step := min(n-have, max(have, firstStep))
		d.fail(d.memory.take(step))
		if d.err == nil {
			b = slices.Grow(b, step)[:have+step]
			d.read(b[have:])
		}
	}
	return b
}

func readRequest(from *bufio.Reader, memory *quota) (request, error) {
	d := decoder{r: from, budget: MaxRequestLen, memory: memory}
	r := request{op: opcode(d.byte())}
	if int(r.op) >= len(layouts) {
		return request{}, fmt.Errorf("unknown operation %d", r.op)
	}
	l := layouts[r.op]
	keys := 0
	if l.list {
		keys = d.count("a key count", MaxRequestKeys)
	} else if l.key {
		keys = 1
	}
	for len(r.keys) < keys && d.err == nil {
		d.fail(memory.take(entryCost))
		r.keys = append(r.keys, d.key())
		for range l.values {
			r.values = append(r.values, d.value())
		}
	}
	if l.number {
		r.number = d.number()
	}
	if l.word {
		r.word = d.word()
	}
	return r, d.err
}
