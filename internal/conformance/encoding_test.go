package conformance

import (
	"testing"

	"github.com/allsum-go/allsum/internal/elem"
)

func TestFloat8(t *testing.T) {
	// An E5M2 is the upper byte of a float16.
	for bits := range uint64(256) {
		if want := float64(elem.FromFloat16(uint16(bits << 8))); bits&0x7f < 0x7c {
			if got, back := decode(elem.Float8E5M2, bits), encode(elem.Float8E5M2, want); got != want || back != bits {
				t.Errorf("%#x is %v, and %v is %#x", bits, got, want, back)
			}
		}
	}
	for value, bits := range map[float64]uint64{448: 0x7e, -1: 0xb8, 0x1p-6: 0x08, 0x1p-9: 0x01, 17: 0x58, 19: 0x5a, 15.5: 0x58} {
		if got := encode(elem.Float8E4M3, value); got != bits {
			t.Errorf("as an E4M3, %v is %#x, want %#x", value, got, bits)
		}
	}
}
