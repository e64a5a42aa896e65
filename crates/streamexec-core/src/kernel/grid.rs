//! How many groups a launch has.

use crate::contract::module::KernelInfo;
use crate::device::description::Limits;
use crate::error::{Result, invalid};
use crate::order::command::Geometry;

/// The groups of a launch. A grid with no groups runs nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Grid {
    size: Size,
    members: Option<[u32; 3]>,
    shared_bytes: usize,
    is_cooperative: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Size {
    Groups([usize; 3]),
    Cover(usize),
}

impl Grid {
    /// As many groups as suit the device for `elements` elements.
    ///
    /// A portable kernel visits them with `FOR_ALL`. A platform's own kernel gets at least one
    /// thread for each element.
    ///
    /// ```
    /// # use streamexec::Grid;
    /// # let executor = streamexec::open("host")?;
    /// # let stream = executor.stream()?;
    /// # let source = "KERNEL void scale(float a, float *x, u32 n) { FOR_ALL(i, n) x[i] *= a; }";
    /// # // SAFETY: the source is our own.
    /// # let scale = unsafe { executor.compile(streamexec::Source::portable(source))? }.kernel("scale")?;
    /// let x = stream.upload(&[1.0f32; 1000])?;
    /// // SAFETY: `scale` touches the first `n` elements of `x`.
    /// unsafe { stream.launch(&scale, Grid::cover(x.len()), (2.0f32, x.write(), x.len()))? };
    /// assert_eq!(stream.download(&x)?, [2.0; 1000]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    #[inline]
    pub fn cover(elements: usize) -> Self {
        Self { size: Size::Cover(elements), members: None, shared_bytes: 0, is_cooperative: false }
    }

    /// A one-dimensional grid of `x` groups.
    #[inline]
    pub fn groups(x: usize) -> Self {
        Self::groups_3d(x, 1, 1)
    }

    /// A two-dimensional grid of `x` by `y` groups.
    ///
    /// ```
    /// # use streamexec::{Grid, Source};
    /// # let executor = streamexec::open("host")?;
    /// # let stream = executor.stream()?;
    /// let source = "KERNEL void number(u32 *x) {
    ///     ONCE x[3 * GROUP_Y + GROUP_X] = 10 * GROUP_Y + GROUP_X;
    /// }";
    /// // SAFETY: the source is our own.
    /// let number = unsafe { executor.compile(Source::portable(source))? }.kernel("number")?;
    /// let x = stream.alloc::<u32>(6)?;
    /// // SAFETY: each of the six groups writes its own element.
    /// unsafe { stream.launch(&number, Grid::groups_2d(3, 2), (x.write(),))? };
    /// assert_eq!(stream.download(&x)?, [0, 1, 2, 10, 11, 12]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    #[inline]
    pub fn groups_2d(x: usize, y: usize) -> Self {
        Self::groups_3d(x, y, 1)
    }

    /// A three-dimensional grid of `x` by `y` by `z` groups.
    #[inline]
    pub fn groups_3d(x: usize, y: usize, z: usize) -> Self {
        Self {
            size: Size::Groups([x, y, z]),
            members: None,
            shared_bytes: 0,
            is_cooperative: false,
        }
    }

    /// Sets the threads per group, for a kernel in a platform's own language.
    ///
    /// ```
    /// # use streamexec::Grid;
    /// // CUDA's `<<<64, 256, 1024>>>`.
    /// let grid = Grid::groups(64).with_members([256, 1, 1]).with_shared_bytes(1024);
    /// assert_ne!(grid, Grid::groups(64));
    /// ```
    pub fn with_members(mut self, members: [u32; 3]) -> Self {
        self.members = Some(members);
        self
    }

    /// Gives each group shared memory beyond what the kernel declares, where the platform's own
    /// language has that.
    pub fn with_shared_bytes(mut self, bytes: usize) -> Self {
        self.shared_bytes = bytes;
        self
    }

    /// Runs all groups at the same time, so that they can wait for each other, as with CUDA's
    /// `this_grid().sync()`. There can be at most
    /// [`max_cooperative_groups`](crate::Kernel::max_cooperative_groups).
    pub fn cooperative(mut self) -> Self {
        self.is_cooperative = true;
        self
    }

    #[inline(always)]
    pub(crate) fn resolve(
        &self,
        kernel: &KernelInfo,
        is_portable: bool,
        limits: &Limits,
    ) -> Result<Geometry> {
        let (members, each) = match self.members {
            None => (kernel.members, kernel.elements_per_group),
            Some(members) => (check_members(members, kernel)?, members[0]),
        };
        let asked = match self.size {
            Size::Groups(groups) => groups,
            Size::Cover(elements) => {
                // `FOR_ALL` shares the elements among however many groups there are.
                let most =
                    if is_portable { limits.max_groups[0].max(1) as usize } else { usize::MAX };
                [elements.div_ceil(each.max(1) as usize).min(most), 1, 1]
            }
        };
        if asked.iter().zip(limits.max_groups).any(|(asked, most)| *asked > most as usize) {
            return Err(invalid!("{asked:?} groups are past the limit of {:?}", limits.max_groups));
        }
        let shared_bytes = u32::try_from(self.shared_bytes).ok();
        let Some(shared_bytes) =
            shared_bytes.filter(|_| self.shared_bytes <= limits.max_shared_bytes)
        else {
            let (asked, most) = (self.shared_bytes, limits.max_shared_bytes);
            return Err(invalid!("{asked} bytes of shared memory are past the limit of {most}"));
        };
        let groups = asked.map(|count| count as u32);
        Ok(Geometry { groups, members, shared_bytes, is_cooperative: self.is_cooperative })
    }
}

fn check_members(members: [u32; 3], kernel: &KernelInfo) -> Result<[u32; 3]> {
    let total: u128 = members.into_iter().map(u128::from).product();
    match kernel.max_members {
        None => Err(invalid!("a launch cannot choose this kernel's members")
            .with_fix("for portable source, use Source::with_members")),
        Some(most) if total == 0 || total > most.into() => {
            Err(invalid!("a group has 1 to {most} members, not {members:?}"))
        }
        Some(_) => Ok(members),
    }
}
