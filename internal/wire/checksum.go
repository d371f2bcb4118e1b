package wire

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
)

// ErrDamaged says that a message from another rank did not arrive as it was sent.
var ErrDamaged = errors.New("a message between the ranks arrived damaged")

// ErrWrongDigest says that a message of a collective does not have the call's digest. If the
// ranks' flight records show that they made the same calls, it was damaged.
var ErrWrongDigest = errors.New("its message is damaged, or of another call")

// Marshal returns a value as JSON with a checksum, for a collective to carry. The
// checksum is there because the links may be the very thing that is being tested.
func Marshal[T any](value T) ([]byte, error) {
	data, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	return binary.LittleEndian.AppendUint32(data, crc32.ChecksumIEEE(data)), nil
}

// Unmarshal undoes Marshal. The error is [ErrDamaged] if the checksum is wrong. It
// wraps [ErrMalformed] if the message is intact, but is no T.
func Unmarshal[T any](message []byte) (T, error) {
	end := len(message) - crc32.Size
	if end < 0 || crc32.ChecksumIEEE(message[:end]) != binary.LittleEndian.Uint32(message[end:]) {
		var none T
		return none, ErrDamaged
	}
	return DecodeLine[T](message[:end])
}

// UnmarshalAll unmarshals one message from each rank. An error names the sender.
func UnmarshalAll[T any](messages [][]byte) ([]T, error) {
	values := make([]T, len(messages))
	for rank, message := range messages {
		var err error
		if values[rank], err = Unmarshal[T](message); err != nil {
			return nil, fmt.Errorf("%w: that of rank %d", err, rank)
		}
	}
	return values, nil
}

// AllGather gives every rank each rank's value, by means of an all-gather of bytes.
func AllGather[T any](allGather func(mine []byte) ([][]byte, error), mine T) ([]T, error) {
	message, err := Marshal(mine)
	if err != nil {
		return nil, err
	}
	messages, err := allGather(message)
	if err != nil {
		return nil, err
	}
	return UnmarshalAll[T](messages)
}
