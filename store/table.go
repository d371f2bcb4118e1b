package store

import (
	"bytes"
	"fmt"
	"strconv"
)

// A table is what a server holds. It does no I/O, and needs a lock around it.
//
// The bytes of a stored value never change, so a reply refers to them without a copy.
type table struct {
	values map[string][]byte
	queues map[string][][]byte // none is empty

	awaited  waitlist // by the keys for which an opWait still waits
	barriers waitlist // by the key of an opBarrier

	room int // what is left of the limit on stored bytes
}

func newTable(room int) *table {
	return &table{values: map[string][]byte{}, queues: map[string][][]byte{}, awaited: waitlist{}, barriers: waitlist{}, room: room}
}

// apply carries out a request and queues its reply. An error ends the session.
func (t *table) apply(s *session, r request) error {
	switch r.op {
	case opValidate:
		if r.word != magic {
			return fmt.Errorf("wrong magic number %#x", r.word)
		}
	case opPing:
		s.reply(order.AppendUint32(nil, r.word))
	case opSet, opMultiSet:
		for i, key := range r.keys {
			if err := t.set(key, r.values[i]); err != nil {
				return err
			}
		}
	case opAppend:
		return t.append(r.keys[0], r.values[0])
	case opCompareSet:
		return t.compareSet(s, r.keys[0], r.values[0], r.values[1])
	case opGet, opMultiGet:
		for _, key := range r.keys {
			s.replyBlob(t.values[key])
		}
	case opAdd:
		sum, err := t.add(r.keys[0], r.number)
		if err != nil {
			return err
		}
		t.barriers.release(r.keys[0])
		s.replyNumber(sum)
	case opDelete:
		s.replyNumber(t.delete(r.keys[0]))
	case opNumKeys:
		s.replyNumber(int64(len(t.values)))
	case opListKeys:
		list := appendNumber(nil, int64(len(t.values)))
		for key := range t.values {
			list = appendBlob(list, key)
		}
		s.reply(list)
	case opCheck:
		if len(t.missing(r.keys)) == 0 {
			s.replyStatus(replyReady)
		} else {
			s.replyStatus(replyMissing)
		}
	case opWait:
		return s.wait(t.awaited, t.missing(r.keys))
	case opBarrier:
		return t.barrier(s, r.keys[0], r.number)
	case opCancelWait:
		s.stopWaiting()
		s.replyStatus(replyCanceled)
	case opQueuePush:
		return t.push(r.keys[0], r.values[0])
	case opQueuePop:
		t.pop(s, r.keys[0])
	case opQueueLen:
		s.replyNumber(int64(len(t.queues[r.keys[0]])))
	}
	return nil
}

// listLen returns the bytes of the reply to an opListKeys.
func (t *table) listLen() int {
	const number = 8
	n := number
	for key := range t.values {
		n += number + len(key)
	}
	return n
}

func cost(key string, value []byte) int { return entryCost + len(key) + len(value) }

func (t *table) reserve(n int) error {
	if n > t.room {
		return tooLarge("a growth of the store", uint64(n), t.room)
	}
	t.room -= n
	return nil
}

// put stores a value, and answers the sessions that wait for its key to exist.
func (t *table) put(key string, value []byte) error {
	growth := cost(key, value)
	if old, ok := t.values[key]; ok {
		growth -= cost(key, old)
	}
	if err := t.reserve(growth); err != nil {
		return err
	}
	t.values[key] = value
	t.awaited.release(key)
	return nil
}

// set is like put, but also releases a barrier under the key, as any write does in PyTorch.
func (t *table) set(key string, value []byte) error {
	if err := t.put(key, value); err != nil {
		return err
	}
	t.barriers.release(key)
	return nil
}

func (t *table) append(key string, tail []byte) error {
	old := t.values[key]
	if n := len(old) + len(tail); n > MaxValueLen {
		return tooLarge("a value length", uint64(n), MaxValueLen)
	}
	return t.set(key, append(old, tail...))
}

func (t *table) compareSet(s *session, key string, expected, desired []byte) error {
	current, exists := t.values[key]
	switch {
	case bytes.Equal(current, expected):
		if err := t.set(key, desired); err != nil {
			return err
		}
		s.replyBlob(desired)
	case exists:
		s.replyBlob(current)
	default:
		s.replyBlob(expected)
	}
	return nil
}

func (t *table) add(key string, delta int64) (int64, error) {
	if value, ok := t.values[key]; ok {
		n, err := strconv.ParseInt(string(value), 10, 64)
		if err != nil {
			return 0, err
		}
		delta += n
	}
	return delta, t.put(key, strconv.AppendInt(nil, delta, 10))
}

// delete returns how many keys it deleted.
func (t *table) delete(key string) int64 {
	value, ok := t.values[key]
	if !ok {
		return 0
	}
	delete(t.values, key)
	t.room += cost(key, value)
	return 1
}

// missing returns the keys that have neither a value nor a queue.
func (t *table) missing(keys []string) []string {
	var missing []string
	for _, key := range keys {
		if _, ok := t.values[key]; !ok && t.queues[key] == nil {
			missing = append(missing, key)
		}
	}
	return missing
}

func (t *table) barrier(s *session, key string, size int64) error {
	arrived, err := t.add(key, 1)
	if err != nil {
		return err
	}
	if err := s.wait(t.barriers, []string{key}); err != nil {
		return err
	}
	if arrived >= size {
		t.barriers.release(key)
	}
	return nil
}

func (t *table) push(key string, value []byte) error {
	if err := t.reserve(cost(key, value)); err != nil {
		return err
	}
	t.queues[key] = append(t.queues[key], value)
	t.awaited.release(key)
	return nil
}

func (t *table) pop(s *session, key string) {
	queue := t.queues[key]
	s.replyNumber(int64(len(queue)))
	if len(queue) == 0 {
		return
	}
	s.replyBlob(queue[0])
	t.room += cost(key, queue[0])
	queue[0] = nil
	if len(queue) == 1 {
		delete(t.queues, key)
	} else {
		t.queues[key] = queue[1:]
	}
}
