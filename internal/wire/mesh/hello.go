package mesh

import (
	"encoding/binary"

	"github.com/allsum-go/allsum/internal/wire/auth"
)

// A hello is the first message on a connection. It says who calls whom, and what for.
// The handshake of package auth then proves it.
type hello struct {
	job      [auth.ProofSize]byte // the ID of the job's key
	from, to int
	channel  Channel
	group    uint64
}

const (
	helloMagic = "allsum\x00"
	helloSize  = len(helloMagic) + 1 + auth.ProofSize + 4 + 4 + 8
)

func (h hello) encode() [helloSize]byte {
	b := append(make([]byte, 0, helloSize), helloMagic...)
	b = append(append(b, byte(h.channel)), h.job[:]...)
	b = binary.LittleEndian.AppendUint32(b, uint32(h.from))
	b = binary.LittleEndian.AppendUint32(b, uint32(h.to))
	return [helloSize]byte(binary.LittleEndian.AppendUint64(b, h.group))
}

func parseHello(message [helloSize]byte) (h hello, ok bool) {
	b := message[len(helloMagic):]
	h.channel = Channel(b[0])
	b = b[1+copy(h.job[:], b[1:]):]
	h.from, h.to = int(binary.LittleEndian.Uint32(b)), int(binary.LittleEndian.Uint32(b[4:]))
	h.group = binary.LittleEndian.Uint64(b[8:])
	return h, string(message[:len(helloMagic)]) == helloMagic && h.channel <= observer
}
