package objects

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
)

// readAttempts covers a response that breaks off, which the SDK does not retry.
const readAttempts = 3

type remote struct{}

func (remote) list(ctx context.Context, dir string) (files []Info, err error) {
	l, err := locate(ctx, dir)
	if err != nil {
		return nil, err
	}
	if l.key != "" && !strings.HasSuffix(l.key, "/") {
		l.key += "/"
	}
	for pages := s3.NewListObjectsV2Paginator(l.client, &s3.ListObjectsV2Input{Bucket: &l.bucket, Prefix: &l.key}); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, l.failure("list", err)
		}
		for _, object := range page.Contents {
			if key := aws.ToString(object.Key); !strings.HasSuffix(key, "/") { // consoles make those for folders
				files = append(files, Info{scheme + l.bucket + "/" + key, aws.ToInt64(object.Size)})
			}
		}
	}
	return files, nil
}

func (remote) delete(ctx context.Context, path string) error {
	l, err := locateFile(ctx, "delete", path)
	if err != nil {
		return err
	}
	_, err = l.client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &l.bucket, Key: &l.key})
	return l.failure("delete", err)
}

func (remote) open(ctx context.Context, path string) (content, int64, error) {
	l, err := locateFile(ctx, "open", path)
	if err != nil {
		return nil, 0, err
	}
	head, err := l.client.HeadObject(ctx, &s3.HeadObjectInput{Bucket: &l.bucket, Key: &l.key})
	if err != nil {
		return nil, 0, l.failure("open", err)
	}
	return &remoteContent{l, ctx, head.ETag}, aws.ToInt64(head.ContentLength), nil
}

// A remoteContent is pinned by its ETag: reading by version takes a permission that few readers have.
type remoteContent struct {
	*location
	ctx  context.Context
	etag *string
}

func (c *remoteContent) ReadAt(p []byte, offset int64) (n int, err error) {
	for attempt := 0; n < len(p) && attempt < readAttempts; attempt++ {
		var body io.ReadCloser
		if body, err = c.get(offset+int64(n), len(p)-n); err != nil {
			break
		}
		var more int
		more, err = io.ReadFull(body, p[n:])
		n += more
		_ = body.Close() // it was only read
	}
	return n, c.failure("read", err)
}

func (c *remoteContent) get(offset int64, size int) (io.ReadCloser, error) {
	span := fmt.Sprintf("bytes=%d-%d", offset, offset+int64(size)-1)
	object, err := c.client.GetObject(c.ctx, &s3.GetObjectInput{Bucket: &c.bucket, Key: &c.key, Range: &span, IfMatch: c.etag})
	if err != nil {
		return nil, err
	}
	if aws.ToString(object.ETag) != aws.ToString(c.etag) { // some servers ignore If-Match
		_ = object.Body.Close()
		return nil, ErrChanged
	}
	return object.Body, nil
}

func (*remoteContent) Close() error { return nil }
