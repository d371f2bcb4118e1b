// Package auth proves that a message or a connection comes from someone who
// has a job's token, with HMAC-SHA256. It encrypts nothing.
//
// A job without a token uses the empty token. So it runs the same code, under a key
// that anyone can compute.
package auth

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
)

// A Key makes and checks proofs. A proof by one key reveals nothing about another.
type Key [sha256.Size]byte

// FromToken returns the key from which all others of a job derive.
func FromToken(token string) Key { return sha256.Sum256([]byte("allsum token\x00" + token)) }

// Derive returns the key for one purpose, such as one attempt of a job.
func (k Key) Derive(purpose string) Key { return k.sum("derive", []byte(purpose)) }

// ID returns a name that can be shown, and that only the key's holders can predict.
func (k Key) ID() [ProofSize]byte { return [ProofSize]byte(k.prove("id")) }

// String keeps the key out of logs.
func (Key) String() string { return "(secret)" }

// sum puts each part's length before it, so that no two lists give the same input.
func (k Key) sum(use string, parts ...[]byte) [sha256.Size]byte {
	mac := hmac.New(sha256.New, k[:])
	for _, part := range append([][]byte{[]byte(use)}, parts...) {
		mac.Write(binary.LittleEndian.AppendUint64(nil, uint64(len(part))))
		mac.Write(part)
	}
	return [sha256.Size]byte(mac.Sum(nil))
}

// ProofSize is the bytes of an HMAC that are sent.
const ProofSize = 16

func (k Key) prove(use string, parts ...[]byte) []byte {
	sum := k.sum(use, parts...)
	return sum[:ProofSize]
}

// SignatureSize is the bytes that Sign puts before the data. They are hexadecimal
// digits, so a signed line of text is still one.
const SignatureSize = 2 * ProofSize

// Sign returns data with a signature that is valid in one place, such as a key of the store.
func (k Key) Sign(place string, data []byte) []byte { return append(k.signature(place, data), data...) }

// Verify returns the data that was signed for a place with this key.
func (k Key) Verify(place string, signed []byte) (data []byte, ok bool) {
	if len(signed) < SignatureSize || !hmac.Equal(signed[:SignatureSize], k.signature(place, signed[SignatureSize:])) {
		return nil, false
	}
	return signed[SignatureSize:], true
}

func (k Key) signature(place string, data []byte) []byte {
	const use = "seal" // all releases must agree on this, to tell each other their versions
	return hex.AppendEncode(nil, k.prove(use, []byte(place), data))
}
