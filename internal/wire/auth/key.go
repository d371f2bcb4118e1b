// Package auth proves that a message or a connection comes from someone who
// has a job's token, with HMAC-SHA256. It hides nothing.
//
// No token is the empty token, so a job without one runs the same code, under a
// key that anyone can compute.
package auth

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
)

// A Key makes and checks proofs. Proofs of different keys say nothing of each other.
type Key [sha256.Size]byte

// FromToken returns the key from which all others of a job derive.
func FromToken(token string) Key { return sha256.Sum256([]byte("allsum token\x00" + token)) }

// Derive returns the key for one purpose, such as one attempt of a job.
func (k Key) Derive(purpose string) Key { return k.sum("derive", []byte(purpose)) }

// ID returns a name that can be shown, and that only the key's holders can foresee.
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

// SignatureSize is the bytes that Seal puts before the data. They are hexadecimal
// digits, so a line of text stays one.
const SignatureSize = 2 * ProofSize

// Sign returns data with a proof that it was meant for a place, such as a key of
// the store. It can be copied to no other.
func (k Key) Sign(place string, data []byte) []byte {
	return append(k.seal(place, data), data...)
}

// Verify returns the data that was sealed for a place with this key.
func (k Key) Verify(place string, sealed []byte) (data []byte, ok bool) {
	if len(sealed) < SignatureSize || !hmac.Equal(sealed[:SignatureSize], k.seal(place, sealed[SignatureSize:])) {
		return nil, false
	}
	return sealed[SignatureSize:], true
}

func (k Key) seal(place string, data []byte) []byte {
	return hex.AppendEncode(nil, k.prove("seal", []byte(place), data))
}
