package boltstore

import (
	"encoding/binary"
	"hash/crc32"

	"google.golang.org/protobuf/proto"
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Wrap returns a record: the payload's CRC-32C, and then the payload.
func Wrap(payload []byte) []byte { return withChecksum(append(make([]byte, crc32.Size), payload...)) }

func withChecksum(record []byte) []byte {
	binary.BigEndian.PutUint32(record, crc32.Checksum(record[crc32.Size:], castagnoli))
	return record
}

// Unwrap returns a record's payload, or an error from [Damaged].
func Unwrap(record []byte) ([]byte, error) {
	if len(record) < crc32.Size || binary.BigEndian.Uint32(record) != crc32.Checksum(record[crc32.Size:], castagnoli) {
		return nil, Damaged("a record fails its checksum")
	}
	return record[crc32.Size:], nil
}

// Marshal wraps a message, whose strings must be UTF-8, without a second copy.
func Marshal(m proto.Message) []byte {
	record, _ := proto.MarshalOptions{}.MarshalAppend(make([]byte, crc32.Size), m) // Only such a string could fail.
	return withChecksum(record)
}

// Unmarshal reads what [Marshal] wrote.
func Unmarshal(record []byte, m proto.Message) error {
	payload, err := Unwrap(record)
	if err != nil {
		return err
	}
	if err := proto.Unmarshal(payload, m); err != nil {
		return Damaged("%v", err)
	}
	return nil
}
