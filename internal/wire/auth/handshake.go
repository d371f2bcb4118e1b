package auth

import (
	"crypto/hmac"
	"crypto/rand"
	"errors"
	"io"
	"slices"
)

// In the handshake, each end of a connection answers a fresh challenge from the other.
// So a recording of one handshake is of no use for another.
//
//	client: hello, challenge
//	server: challenge, proof
//	client: proof
//
// Each proof covers its sender's role, the hello and both challenges. The hello is
// the caller's own message, and says whom the client wants and what for.

const challengeSize = 16

// AnswerSize is the bytes with which a server answers.
const AnswerSize = challengeSize + ProofSize

// The roles, as the proofs spell them.
const client, server = "dialler", "listener"

// ErrWrongKey says that the other end does not have the key.
var ErrWrongKey = errors.New("the other end is not of this job")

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
	opening := slices.Concat(hello, newChallenge())
	answer, err := roundTrip(conn, opening, AnswerSize)
	if err != nil {
		return nil, err
	}
	challenge := answer[:challengeSize]
	if !hmac.Equal(answer[challengeSize:], k.prove(server, opening, challenge)) {
		return nil, ErrWrongKey
	}
	return k.prove(client, opening, challenge), nil
}

// Accept is the server's side of a handshake. The caller has already read the
// hello from conn. A protocol with nothing to say there uses an empty one.
func (k Key) Accept(conn io.ReadWriter, hello []byte) error {
	opening := slices.Concat(hello, make([]byte, challengeSize))
	if _, err := io.ReadFull(conn, opening[len(hello):]); err != nil {
		return err
	}
	challenge := newChallenge()
	proof, err := roundTrip(conn, slices.Concat(challenge, k.prove(server, opening, challenge)), ProofSize)
	if err == nil && !hmac.Equal(proof, k.prove(client, opening, challenge)) {
		return ErrWrongKey
	}
	return err
}

func roundTrip(conn io.ReadWriter, message []byte, replySize int) ([]byte, error) {
	if _, err := conn.Write(message); err != nil {
		return nil, err
	}
	reply := make([]byte, replySize)
	_, err := io.ReadFull(conn, reply)
	return reply, err
}

func newChallenge() []byte {
	b := make([]byte, challengeSize)
	rand.Read(b)
	return b
}
