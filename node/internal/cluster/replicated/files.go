package replicated

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/renameio/v2"
	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/dunlin-faas/dunlin/internal/proto/storev1"
	"github.com/dunlin-faas/dunlin/internal/storage/atrest"
	"github.com/dunlin-faas/dunlin/internal/storage/datadir"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/peers"
)

const (
	// maxInline is the largest value that is kept in the log and the database.
	maxInline = 32 << 10
	chunkSize = 128 << 10
	// slowestTransfer, in bytes a second, is what timeouts allow for files.
	slowestTransfer = 256 << 10
)

// isID holds for the names of groups and files, which become paths.
func isID(name string) bool { return len(name) == 16 && strings.Trim(name, "0123456789abcdef") == "" }

// folder holds a copy's files.
type folder struct {
	path, group string
	cipher      *atrest.Cipher
	peers       peers.Nodes
}

func (f folder) place(name string) string { return filepath.Join(f.path, name) }

func fileLabel(name string) string { return "store/files/" + name }

// transferTime is how long the files may take to reach another copy.
func transferTime(files []*storev1.File) (total time.Duration) {
	for _, file := range files {
		total += time.Duration(float64(file.Size) / slowestTransfer * float64(time.Second))
	}
	return total
}

func filesOf(records []*storev1.Record) (files []*storev1.File) {
	for _, r := range records {
		if r.File != nil {
			files = append(files, r.File)
		}
	}
	return files
}

// pendingFile takes a file's content.
type pendingFile struct {
	io.WriteCloser
	buffered *bufio.Writer
	file     *renameio.PendingFile
}

func (f folder) begin(name string) (p *pendingFile, err error) {
	p = new(pendingFile)
	if p.file, err = renameio.NewPendingFile(f.place(name), renameio.WithTempDir(f.path), renameio.WithPermissions(0o600)); err != nil {
		return nil, err
	}
	p.buffered = bufio.NewWriterSize(p.file, chunkSize)
	if p.WriteCloser, err = f.cipher.NewWriter(fileLabel(name), p.buffered); err != nil {
		return nil, errors.Join(err, p.file.Cleanup())
	}
	return p, nil
}

// keep returns once the file would survive a power cut.
func (p *pendingFile) keep() error {
	err := errors.Join(p.Close(), p.buffered.Flush())
	if err == nil {
		err = p.file.CloseAtomicallyReplace()
	}
	return errors.Join(err, datadir.SyncFolder(filepath.Dir(p.file.Name())))
}

// write keeps a file with what fill writes.
func (f folder) write(name string, fill func(io.Writer) error) error {
	p, err := f.begin(name)
	if err != nil {
		return err
	}
	defer p.file.Cleanup() //nolint:errcheck // It does nothing after the rename.
	if err := fill(p); err != nil {
		return err
	}
	return p.keep()
}

// create stores a new file.
func (f folder) create(content io.Reader) (*storev1.File, error) {
	file := &storev1.File{Name: newID()}
	return file, f.write(file.Name, func(w io.Writer) (err error) {
		file.Size, err = io.Copy(struct{ io.Writer }{w}, content)
		return err
	})
}

// read writes a file's content from that offset on, and returns how much it wrote.
func (f folder) read(file *storev1.File, from int64, to io.Writer) (int64, error) {
	stored, err := os.Open(f.place(file.Name))
	if err != nil {
		return 0, err
	}
	defer stored.Close()
	content, err := f.cipher.NewReader(fileLabel(file.Name), stored)
	if err != nil {
		return 0, err
	}
	n, err := io.CopyBuffer(struct{ io.Writer }{to}, io.NewSectionReader(content, from, file.Size-from), make([]byte, chunkSize))
	if err == nil && from+n < file.Size {
		err = fmt.Errorf("the file is %w: it is too short", datadir.ErrDamaged)
	}
	return n, err
}

// unreadable tells a file that another copy could replace from a failure elsewhere.
func unreadable(err error) bool {
	path, ok := errors.AsType[*fs.PathError](err)
	return errors.Is(err, datadir.ErrDamaged) || errors.Is(err, fs.ErrNotExist) || ok && path.Op == "read"
}

// fetch copies a file from a node.
func (f folder) fetch(ctx context.Context, node string, file *storev1.File) error {
	timeout := askTimeout + transferTime([]*storev1.File{file})
	_, err := peers.Ask(ctx, f.peers, node, timeout, func(ctx context.Context, node peers.Node) (any, error) {
		stream, err := storev1.NewStoreServiceClient(node).ReadFile(ctx, &storev1.ReadFileRequest{Group: f.group, File: file})
		if err != nil {
			return nil, err
		}
		return nil, f.write(file.Name, func(w io.Writer) error {
			for {
				chunk, err := stream.Recv()
				if err == nil {
					_, err = w.Write(chunk.Data)
				}
				if errors.Is(err, io.EOF) {
					return nil
				} else if err != nil {
					return err
				}
			}
		})
	})
	return err
}

// gather fetches from the leader's node the files that are not here. One that it can no
// longer give must not stop the log. An empty file stands for it, which counts as damaged.
func (f folder) gather(ctx context.Context, leader string, files []*storev1.File) error {
	for _, file := range files {
		if !isID(file.Name) {
			return status.Error(codes.InvalidArgument, "a file's name is not an ID")
		}
		if _, err := os.Stat(f.place(file.Name)); err == nil {
			continue
		}
		err := f.fetch(ctx, leader, file)
		if status.Code(err) == codes.DataLoss {
			err = errors.Join(os.WriteFile(f.place(file.Name), nil, 0o600), datadir.SyncFolder(f.path))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// gather fetches files as part of the copy's work, so that none arrives after it has been halted.
func (r *replica) gather(ctx context.Context, leader string, files []*storev1.File) error {
	if len(files) == 0 {
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.life, cancel)()
	done := make(chan error, 1)
	r.do(func() { r.working.Go(func() { done <- r.folder.gather(ctx, leader, files) }) })
	select {
	case err := <-done:
		return err
	case <-r.life.Done():
		return errStopped
	}
}

// readFile writes a file's content, and repairs it from another copy if need be.
func (r *replica) readFile(ctx context.Context, file *storev1.File, to io.Writer) error {
	return r.readPart(ctx, file, 0, file.Size, to)
}

func (r *replica) readPart(ctx context.Context, file *storev1.File, offset, size int64, to io.Writer) error {
	head := &storev1.File{Name: file.Name, Size: offset + size}
	n, err := r.folder.read(head, offset, to)
	if !unreadable(err) {
		return err
	}
	for _, m := range r.describe().Header.Members {
		if m.Node != r.store.NodeID && r.folder.fetch(ctx, m.Node, file) == nil {
			r.log.Warn("a damaged file is repaired from another copy", zap.String("file", r.folder.place(file.Name)), zap.Error(err))
			_, err = r.folder.read(head, offset+n, to)
			break
		}
	}
	return err
}

// chunks is a writer that sends what it gets.
type chunks struct {
	storev1.StoreService_ReadFileServer
}

func (c chunks) Write(p []byte) (int, error) {
	return len(p), c.Send(&storev1.ReadFileResponse{Data: bytes.Clone(p)}) // gRPC may keep a message.
}

// orphanAge is how long a file may wait for the entry that names it.
const orphanAge = time.Hour

// sweep removes the old files that neither a record nor the log names.
func (r *replica) sweep(now time.Time) {
	wanted := map[string]bool{databaseFile: true}
	if !r.call(func() {
		for _, file := range r.disk.files {
			wanted[file.Name] = true
		}
		for _, file := range filesOfEntries(r.memory.between(r.header.Applied+1, r.memory.last())) {
			wanted[file.Name] = true
		}
	}) {
		return
	}
	entries, _ := os.ReadDir(r.folder.path) // What is left only takes room.
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && !wanted[entry.Name()] && !r.drafting(entry.Name()) && now.Sub(info.ModTime()) > orphanAge {
			_ = os.Remove(r.folder.place(entry.Name()))
		}
	}
}

// scrub reads all that the copy holds, so that damage is mended while others are sound.
func (r *replica) scrub() {
	_ = r.disk.scan(nil, r.damaged, func(part []*storev1.Record) error {
		for _, file := range filesOf(part) {
			_ = r.readFile(r.life, file, io.Discard) // It may have been deleted since. Otherwise a reader reports it.
		}
		return r.life.Err()
	})
}
