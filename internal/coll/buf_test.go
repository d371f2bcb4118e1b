package coll

import (
	"testing"

	"github.com/allsum-go/allsum/internal/elem"
)

// The PyTorch backend describes one block anew for each call, and the collector reuses addresses.
func TestReloadNoticesAnyOtherBufAtTheSameAddress(t *testing.T) {
	first := Buf{Len: 4, Block: new(Block), Off: 8, Type: elem.Float32}
	for name, change := range map[string]func(*Buf){
		"nothing": func(*Buf) {},
		"length":  func(b *Buf) { b.Len++ },
		"block":   func(b *Buf) { b.Block = new(Block) },
		"offset":  func(b *Buf) { b.Off = 0 },
		"type":    func(b *Buf) { b.Type = elem.Int32 },
	} {
		array := first
		ref := BufRef(&array)
		loaded := ref.Buf()
		change(&array)
		if got, want := ref.Reload(&loaded), name == "nothing"; got != want {
			t.Errorf("after a change of %s, Reload = %v", name, got)
		}
	}
}
