// An intrusive doubly linked list: joining one never allocates, and a node can leave without knowing which.
#pragma once

#include <cstddef>
#include <iterator>

#include "core/assert.h"

namespace svc {

// Derive from one ListLink per list that an object can be on at once, each with its own Tag.
template <class Tag = void>
class ListLink {
public:
    ListLink() = default;
    ListLink(const ListLink&) = delete;
    ListLink& operator=(const ListLink&) = delete;
    ~ListLink() { unlink(); }

    bool linked() const { return next_ != nullptr; }

    void unlink() {
        if (!linked()) return;
        previous_->next_ = next_;
        next_->previous_ = previous_;
        next_ = previous_ = nullptr;
    }

    void link_before(ListLink& other) {
        ASSERT(!linked());
        next_ = &other;
        previous_ = other.previous_;
        previous_->next_ = other.previous_ = this;
    }

    [[gnu::always_inline]] void prefetch_neighbours() const {
        __builtin_prefetch(next_, 1);
        __builtin_prefetch(previous_, 1);
    }

private:
    template <class, class>
    friend class List;
    ListLink* next_ = nullptr;
    ListLink* previous_ = nullptr;
};

using ListNode = ListLink<>;

template <class T, class Tag = void>
class List {
    using Link = ListLink<Tag>;

public:
    // The item that an iterator is on may be unlinked, but no other.
    class Iterator {
    public:
        using iterator_category = std::forward_iterator_tag;
        using difference_type = std::ptrdiff_t;
        using value_type = T;
        using pointer = T*;
        using reference = T&;

        Iterator() = default;
        explicit Iterator(Link* at) : at_(at), next_(at->next_) {}
        T& operator*() const { return static_cast<T&>(*at_); }
        T* operator->() const { return &**this; }
        Iterator& operator++() { return *this = Iterator(next_); }
        Iterator operator++(int) {
            const Iterator before = *this;
            ++*this;
            return before;
        }
        bool operator==(const Iterator& other) const { return at_ == other.at_; }

    private:
        Link* at_ = nullptr;
        Link* next_ = nullptr;
    };

    List() { head_.next_ = head_.previous_ = &head_; }
    List(const List&) = delete;
    List& operator=(const List&) = delete;
    ~List() {
        while (!empty()) head_.next_->unlink();
    }

    bool empty() const { return head_.next_ == &head_; }
    T& front() const { return item(head_.next_); }
    T& back() const { return item(head_.previous_); }
    void push_back(T& value) { static_cast<Link&>(value).link_before(head_); }
    void push_front(T& value) { static_cast<Link&>(value).link_before(*head_.next_); }

    T& pop_front() {
        T& first = front();
        remove(first);
        return first;
    }

    static void remove(T& value) { static_cast<Link&>(value).unlink(); }

    // Moves all of `other` to the end of this list.
    void splice_back(List& other) {
        if (other.empty()) return;
        other.head_.next_->previous_ = head_.previous_;
        head_.previous_->next_ = other.head_.next_;
        head_.previous_ = other.head_.previous_;
        head_.previous_->next_ = &head_;
        other.head_.next_ = other.head_.previous_ = &other.head_;
    }

    Iterator begin() const { return Iterator(head_.next_); }
    Iterator end() const { return Iterator(&head_); }

private:
    T& item(Link* link) const {
        ASSERT(link != &head_);
        return static_cast<T&>(*link);
    }

    mutable Link head_;
};

}  // namespace svc
