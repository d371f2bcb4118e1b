package auth

import (
	"crypto/hmac"
	"crypto/rand"
	"errors"
	"io"
	"slices"
)

// A handshake has each end of a connection answer the other's fresh challenge,
// so that a recording of one is of no use for another:
//
//	dialler:  hello, challenge
//	listener: challenge, proof
//	dialler:  proof
//
// Each proof covers its sender's role, the hello and both challenges. The hello
// is the caller's, and says who is wanted and what for.

const challengeSize = 16

// AnswerSize is the bytes with which a listener answers.
const AnswerSize = challengeSize + ProofSize

// ErrWrongKey says that the other end does not have the key.
var ErrWrongKey = errors.New("the other end is not of this job")

// A Knock is the dialler's side of one handshake.
type Knock struct {
	key     Key
	opening []byte
}

// Knock begins a handshake.
func (k Key) Knock(hello []byte) Knock { return Knock{k, slices.Concat(hello, challenge())} }

// Opening returns what the dialler sends first.
func (k Knock) Opening() []byte { return k.opening }

// Finish checks the listener's answer, and returns what the dialler sends last.
func (k Knock) Finish(answer [AnswerSize]byte) (proof []byte, err error) {
	theirs := answer[:challengeSize]
	if !hmac.Equal(answer[challengeSize:], k.key.prove("listener", k.opening, theirs)) {
		return nil, ErrWrongKey
	}
	return k.key.prove("dialler", k.opening, theirs), nil
}

// Admit is the listener's side, once it has read a hello that it accepts.
func (k Key) Admit(conn io.ReadWriter, hello []byte) error {
	opening, mine := slices.Concat(hello, make([]byte, challengeSize)), challenge()
	if _, err := io.ReadFull(conn, opening[len(hello):]); err != nil {
		return err
	}
	if _, err := conn.Write(slices.Concat(mine, k.prove("listener", opening, mine))); err != nil {
		return err
	}
	proof := make([]byte, ProofSize)
	if _, err := io.ReadFull(conn, proof); err != nil {
		return err
	}
	if !hmac.Equal(proof, k.prove("dialler", opening, mine)) {
		return ErrWrongKey
	}
	return nil
}

func challenge() []byte {
	b := make([]byte, challengeSize)
	rand.Read(b)
	return b
}

// Connect is the client's side of a handshake.
func (k Key) Connect(conn io.ReadWriter, hello []byte) error {
	proof, err := k.Start(conn, hello)
	if err == nil {
		_, err = conn.Write(proof)
	}
	return err
}

// Start is Connect without its last step: once the server has proved that it has
// the key, it returns the client's proof, for the caller to send. A client that
// races several addresses sends it to the winner alone.
func (k Key) Start(conn io.ReadWriter, hello []byte) (proof []byte, err error) {
	knock := k.Knock(hello)
	if _, err := conn.Write(knock.Opening()); err != nil {
		return nil, err
	}
	var answer [AnswerSize]byte
	if _, err := io.ReadFull(conn, answer[:]); err != nil {
		return nil, err
	}
	return knock.Finish(answer)
}

// Accept is the server's side of a handshake. The caller has already read the
// hello from conn. A protocol with nothing to say there uses an empty one.
func (k Key) Accept(conn io.ReadWriter, hello []byte) error { return k.Admit(conn, hello) }
